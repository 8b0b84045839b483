"""`kind = "traits"`: correlated traits in the same people, with effects on some or all of them."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.arrays import Array
from jaxstats.core.ibss.joint.models import traits_options
from jaxstats.runner.products import correlations, cross_products
from jaxstats.study.kinds.haplotypes import genotypes
from jaxstats.study.kinds.joint import JointMethod, draw_places
from jaxstats.study.kinds.selection_scores import set_scores
from jaxstats.study.schema import DataTable, MethodTable, Simulator, inside
from jaxstats.study.scores import Ratio

_POPULATION = 5000  # the samples that define the LD
_Z = 3, 7  # the range of an effect's expected |z| in a trait that it acts on
_SURE = 0.05  # the lfsr below which a set is said to act


class TraitStatistics(NamedTuple):
    """One simulated locus."""

    z: jax.Array  # (p, T), NaN where it is missing
    effects: jax.Array  # (p, T)


class TraitsMethod(JointMethod):
    """`model = "susie_traits"`."""

    correlated: bool = True  # whether it is told the residual correlation

    def check(self, data: Any) -> None:
        """Check the options."""
        super().check(data)
        with inside("options: "):
            traits_options(self.options, data.traits)

    def fit(self, data: Any, sample: TraitStatistics) -> Any:
        """Fit all traits together."""
        return core.susie_traits(
            sample.z,
            data.ld()[1],
            data.n,
            data.residual() if self.correlated else None,
            panel_size=data.panel or math.inf,
            z_method="score",
            complete=not data.missing,
            **self.keywords(data),
        )

    def score(self, data: Any, sample: TraitStatistics, result: Any) -> dict[str, Any]:
        """Also score the traits that a set with a causal variant is said to act on."""
        causal, failed = sample.effects.any(1), result.status > core.Status.NOT_CONVERGED
        truly = (result.sets.members[:, :, None] & (sample.effects != 0)).any(1) & ~failed
        named = (result.effect_lfsr < _SURE) & truly.any(1, keepdims=True)
        traits = {"named traits right": Ratio((named & truly).sum(), named.sum())}
        return set_scores(result.sets, causal, failed) | traits


class EachTraitMethod(JointMethod):
    """`model = "susie_rss"`, on each trait alone."""

    def fit(self, data: Any, sample: TraitStatistics) -> Any:
        """Return the fits, stacked."""
        given = data.ld()[1], data.n, data.panel or math.inf
        options = self.keywords(data)
        return jax.lax.map(
            lambda z: core.susie_rss(z, *given, z_method="score", **options), sample.z.T
        )

    def score(self, data: Any, sample: TraitStatistics, result: Any) -> dict[str, Any]:
        """A causal variant counts as found if any trait's set holds it."""
        usable = result.sets.valid & (result.status <= core.Status.NOT_CONVERGED)[:, None]
        pooled = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), result.sets)
        return set_scores(pooled, sample.effects.any(1), ~usable.ravel())


class Traits(DataTable):
    """The `[data]` table of a study of several traits."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {
        "susie_traits": TraitsMethod,
        "susie_rss": EachTraitMethod,
    }

    n: int = pydantic.Field(ge=1000)
    variables: int = pydantic.Field(ge=2, le=5_000)
    traits: int = pydantic.Field(ge=2, le=100)
    correlation: float = pydantic.Field(0, ge=0, le=0.95)  # between any two traits' residuals
    causal: int = pydantic.Field(3, ge=1, le=100)  # the most in a locus
    sharing: float = pydantic.Field(0.5, ge=0, le=1)  # the chance of acting on each further trait
    opposed: float = pydantic.Field(0.2, ge=0, le=1)  # that of the opposite sign there
    missing: float = pydantic.Field(0, ge=0, le=0.9)  # the z that each later trait lacks
    panel: int | None = pydantic.Field(None, ge=10, le=_POPULATION)  # default: the study's own LD
    design_seed: pydantic.NonNegativeInt = 1

    def ld(self) -> tuple[Array, Array]:
        """Return the LD of the study and of the panel."""
        return _draw_ld(self.variables, self.panel, self.design_seed)

    def residual(self) -> Array:
        """Return the correlations between the traits' noise."""
        return self.correlation + (1 - self.correlation) * np.eye(self.traits)

    def build(self) -> Simulator:
        """Return the simulator."""
        R, p, T = self.ld()[0], self.variables, self.traits
        left, right = np.linalg.cholesky(R + 1e-9 * np.eye(p)), np.linalg.cholesky(self.residual())

        def simulate(key: jax.Array) -> TraitStatistics:
            keys = jax.random.split(key, 4)
            places, z = draw_places(keys[0], p, self.causal, _Z)
            chance, sign, size = jax.random.uniform(keys[1], (3, self.causal, T))
            first = size == size.max(1, keepdims=True)
            further = (chance < self.sharing) * jnp.sign(sign - self.opposed) * (0.5 + size / 2)
            effects = jnp.zeros((p, T)).at[places].add(z[:, None] * jnp.where(first, 1, further))
            scores = R @ effects + left @ jax.random.normal(keys[2], (p, T)) @ right.T
            lost = (jax.random.uniform(keys[3], (p, T)) < self.missing) & (np.arange(T) > 0)
            return TraitStatistics(jnp.where(lost, jnp.nan, scores), effects)

        return Simulator(simulate, {}, R)


@functools.lru_cache(maxsize=2)
def _draw_ld(p: int, panel: int | None, seed: int) -> tuple[Array, Array]:
    own, others = np.split(genotypes(np.random.default_rng(seed), 2 * _POPULATION, p), 2)
    study, held = (
        correlations(cross_products(X - X.mean(0))) for X in (own, others[:panel] if panel else own)
    )
    return study, held
