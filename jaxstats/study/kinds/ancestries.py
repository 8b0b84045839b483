"""`kind = "ancestries"`: one trait in several ancestries, each with its own LD and variants."""

import functools
import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.arrays import Array
from jaxstats.runner.products import correlations, cross_products
from jaxstats.study.kinds.haplotypes import genotypes
from jaxstats.study.kinds.joint import JointMethod, draw_places
from jaxstats.study.kinds.selection_scores import set_scores
from jaxstats.study.schema import DataTable, MethodTable, Simulator

_POPULATION = 5000  # the samples that define an ancestry's own LD
_Z = 5, 10  # the range of an effect's expected |z|, over all ancestries together


class AncestryStatistics(NamedTuple):
    """One simulated locus."""

    z: jax.Array  # (p, K), NaN where an ancestry lacks a variant
    causal: jax.Array  # (p,)


class _Design(NamedTuple):
    R: Array  # (K, p, p)
    panel: Array  # the same, of the panels
    frequency: Array  # (p, K), 0 where an ancestry lacks a variant
    panel_frequency: Array


class AncestriesMethod(JointMethod):
    """`model = "susie_ancestries"`."""

    def fit(self, data: Any, sample: AncestryStatistics) -> core.SusieResult:
        """Effects are shared per allele."""
        design = data.design()
        return core.susie_ancestries(
            sample.z,
            list(design.panel),
            np.array(data.n, float),
            panel_size=data.panel or math.inf,
            frequencies=(design.frequency, design.panel_frequency),
            z_method="score",
            **self.keywords(data),
        )

    def score(self, data: Any, sample: AncestryStatistics, result: Any) -> dict[str, Any]:
        """A failed fit has found nothing, and so counts against power."""
        return set_scores(result.sets, sample.causal, result.status > core.Status.NOT_CONVERGED)


class OneAncestryMethod(AncestriesMethod):
    """`model = "susie_rss"`, on the largest ancestry or on a meta-analysis with pooled LD."""

    of: Literal["largest", "meta_analysis"] = "largest"

    def fit(self, data: Any, sample: AncestryStatistics) -> core.SusieResult:
        """The LD is pooled with the weights that the z are."""
        design, n = data.design(), np.array(data.n, float)
        used = (self.of == "meta_analysis") | (np.arange(len(n)) == n.argmax())
        information = used * n * design.frequency * (1 - design.frequency)
        seen = information.any(1)
        weights = np.sqrt(information / np.where(seen, information.sum(1), 1)[:, None])
        z = jnp.where(seen, (weights * jnp.nan_to_num(sample.z)).sum(1), jnp.nan)
        R = np.einsum("ik,kij,jk->ij", weights, design.panel, weights)
        size = data.panel * used.sum() if data.panel else math.inf
        return core.susie_rss(z, R, used @ n, size, z_method="score", **self.keywords(data))


class Ancestries(DataTable):
    """The `[data]` table of a study of several ancestries."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {
        "susie_ancestries": AncestriesMethod,
        "susie_rss": OneAncestryMethod,
    }

    n: list[Annotated[int, pydantic.Field(ge=1000)]] = pydantic.Field(min_length=2, max_length=10)
    variables: int = pydantic.Field(ge=2, le=5_000)
    causal: int = pydantic.Field(3, ge=1, le=100)  # the most in a locus
    spread: float = pydantic.Field(0.3, ge=0)  # the SD of an effect's sizes, over their mean
    specific: float = pydantic.Field(0, ge=0, le=1)  # the share of effects that act in one
    absent: float = pydantic.Field(0, ge=0, le=0.9)  # the variants that each ancestry lacks
    panel: int | None = pydantic.Field(None, ge=10, le=_POPULATION)  # default: its own LD
    design_seed: pydantic.NonNegativeInt = 1

    def design(self) -> _Design:
        """Return the LD and frequencies of the studies and of the panels."""
        return _design(len(self.n), self.variables, self.absent, self.panel, self.design_seed)

    def build(self) -> Simulator:
        """Return the simulator."""
        (R, _, frequency, _), p = self.design(), self.variables
        roots, seen = np.linalg.cholesky(R + 1e-9 * np.eye(p)), frequency > 0
        per_allele = np.sqrt(np.array(self.n) * frequency * (1 - frequency))  # its z, to a factor

        def simulate(key: jax.Array) -> AncestryStatistics:
            keys = jax.random.split(key, 5)
            places, z = draw_places(keys[0], p, self.causal, _Z)
            scale = jnp.asarray(per_allele)[places]
            sizes = scale * (1 + self.spread * jax.random.normal(keys[1], scale.shape))
            host = (jax.random.uniform(keys[2], scale.shape) * (scale > 0)).argmax(1)
            shared = jax.random.uniform(keys[3], (self.causal, 1)) >= self.specific
            sizes *= shared | (np.arange(len(R)) == host[:, None])
            sizes *= (z / jnp.linalg.norm(sizes, axis=1))[:, None]
            effects = jnp.zeros(seen.shape).at[places].add(sizes)
            noise = jnp.einsum("kij,jk->ik", roots, jax.random.normal(keys[4], seen.shape))
            scores = jnp.einsum("kij,jk->ik", R, effects) + noise
            return AncestryStatistics(jnp.where(seen, scores, jnp.nan), effects.any(1))

        return Simulator(simulate, {"variants in all ancestries": float(seen.all(1).mean())})


@functools.lru_cache(maxsize=2)
def _design(K: int, p: int, absent: float, panel: int | None, seed: int) -> _Design:
    """The ancestries' haplotypes are unrelated, so their LD differs more than people's does."""
    rng = np.random.default_rng(seed)
    samples = [np.split(genotypes(rng, 2 * _POPULATION, p), 2) for _ in range(K)]
    studies = [own for own, _ in samples]
    panels = [others[:panel] if panel else own for own, others in samples]
    draws = rng.random((p, K))
    seen = draws >= np.minimum(absent, draws.max(1, keepdims=True))  # in one at least
    R = ([correlations(cross_products(X - X.mean(0))) for X in each] for each in (studies, panels))
    f = (np.column_stack([X.mean(0) / 2 for X in each]) * seen for each in (studies, panels))
    return _Design(*map(np.array, R), *f)
