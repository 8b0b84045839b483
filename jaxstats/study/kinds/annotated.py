"""`kind = "annotated_loci"`: many loci whose causal variables follow binary annotations."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.study.kinds.selection import checked_options
from jaxstats.study.kinds.selection_scores import pooled_set_scores
from jaxstats.study.schema import DataTable, MethodTable, Simulator

_LD_RANGE = 0.9, 0.995  # of the correlation between neighbours, which differs between loci
_MOST_LD_ENTRIES = 10**8


class LociSample(NamedTuple):
    """One simulated data set. The shorter loci are padded with NaN z."""

    z: jax.Array  # (loci, p)
    R: jax.Array  # (loci, p, p)
    annotations: jax.Array  # (loci, p, annotations)
    causal: jax.Array  # (loci, p)


class _Fits(NamedTuple):
    sets: core.CredibleSets
    learnt: core.Enrichment | None
    status: jax.Array


class PriorMethod(MethodTable):
    """`model = "susie_rss"`, on every locus."""

    prior: Literal["uniform", "learned"] = "uniform"
    options: dict[str, Any] = {}

    def check(self, data: Any) -> None:
        """Check the options."""
        checked_options(self.options, data.variables[1])

    def fit(self, data: Any, sample: LociSample) -> _Fits:
        """Learn the prior if asked to, and fit each locus with it."""
        options = checked_options(self.options, data.variables[1])
        options |= {"check_ld": False, "panel_size": math.inf}
        learnt, weights = None, jnp.ones_like(sample.z)
        if self.prior == "learned":
            learnt = core.learn_prior(sample.z, sample.R, data.n, sample.annotations, **options)
            weights = learnt.weights
        fits = jax.lax.map(
            lambda at: core.susie_rss(at[0], at[1], data.n, prior_weights=at[2], **options),
            (sample.z, sample.R, weights),
        )
        status = jnp.maximum(fits.status.max(), 0 if learnt is None else learnt.status)
        return _Fits(fits.sets, learnt, status)

    def score(self, data: Any, sample: LociSample, result: _Fits) -> dict[str, Any]:
        """Pool the sets of all loci, and compare the enrichments with the true ones."""
        scores: dict[str, Any] = pooled_set_scores(result.sets, sample.causal)
        if (learnt := result.learnt) is not None:
            error = learnt.log_enrichment - np.log(data.enrichment)
            scores["log enrichment {}"] = learnt.log_enrichment
            scores["95% intervals that cover"] = (jnp.abs(error) < 1.96 * learnt.se).mean()
        return scores


class AnnotatedLoci(DataTable):
    """The `[data]` table of a study of learnt priors."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {"susie_rss": PriorMethod}

    loci: int = pydantic.Field(ge=2)
    variables: list[pydantic.PositiveInt] = pydantic.Field(min_length=2, max_length=2)
    n: int = pydantic.Field(ge=3)
    causal: int = pydantic.Field(ge=1, le=100)  # the most in a locus
    effect_z: pydantic.PositiveFloat  # the sd of an effect, in z-scores
    frequency: float = pydantic.Field(gt=0, lt=1)
    enrichment: list[pydantic.PositiveFloat] = pydantic.Field(min_length=1)

    def build(self) -> Simulator:
        """Return the simulator."""
        least, p = self.variables
        if least > p or self.loci * p**2 > _MOST_LD_ENTRIES:
            raise ValueError(
                "variables: give the least and then the most, with loci × most² at most "
                f"{_MOST_LD_ENTRIES:,}."
            )
        index = np.arange(p)
        lag = index[:, None] - index

        def one_locus(key: jax.Array) -> LociSample:
            uniform_key, place_key, normal_key = jax.random.split(key, 3)
            uniform = jax.random.uniform(uniform_key, (p + 3, len(self.enrichment)))
            size, count, strength = uniform[p:, 0]
            present = index <= least - 1 + size * (p - least + 1)
            annotations = (uniform[:p] < self.frequency).astype(uniform.dtype)
            logits = jnp.where(present, annotations @ np.log(self.enrichment), -jnp.inf)
            places = jax.random.categorical(place_key, logits, shape=(self.causal,))
            hits = (places[:, None] == index) & (np.arange(self.causal) < count * self.causal)[
                :, None
            ]
            r = _LD_RANGE[0] + strength * (_LD_RANGE[1] - _LD_RANGE[0])
            R = jnp.exp(jnp.log(r) * np.abs(lag))
            effects, shocks = jax.random.normal(normal_key, (2, p))
            noise = (R * (lag >= 0)) @ (shocks * jnp.where(index > 0, jnp.sqrt(1 - r**2), 1))
            z = R @ (hits.any(0) * self.effect_z * effects) + noise
            return LociSample(jnp.where(present, z, jnp.nan), R, annotations, hits.any(0))

        return Simulator(lambda key: jax.vmap(one_locus)(jax.random.split(key, self.loci)))
