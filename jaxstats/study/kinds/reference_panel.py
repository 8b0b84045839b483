"""`kind = "reference_panel"`: a large study's statistics, fitted with LD from other samples."""

import functools
import math
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.arrays import Array
from jaxstats.runner.products import correlations, cross_products
from jaxstats.study.kinds.haplotypes import genotypes
from jaxstats.study.kinds.selection import checked_options
from jaxstats.study.kinds.selection_scores import set_scores
from jaxstats.study.schema import DataTable, MethodTable, Simulator
from jaxstats.study.scores import Ratio

_POPULATION = 10_000  # the samples that define the study's own LD
_FIRST_Z, _FURTHER_Z = (7, 40), (5, 15)  # the ranges of the effects' expected |z|, log-uniform


class StudyStatistics(NamedTuple):
    """One simulated locus."""

    z: jax.Array  # (p,)
    n: jax.Array  # (p,)
    causal: jax.Array  # (p,)


class _Samples(NamedTuple):
    R: Array
    frequency: Array


class PanelMethod(MethodTable):
    """`model = "susie_rss"`, told more or less about the panel and the sample sizes."""

    told: Literal["all", "sample_sizes", "exact"] = "all"
    options: dict[str, Any] = {}

    def check(self, data: Any) -> None:
        """Check the options."""
        checked_options(self.options, data.variables)

    def fit(self, data: Any, sample: StudyStatistics) -> core.SusieResult:
        """With "exact", the fit takes the panel's LD as the study's, and one n for all."""
        (study, panel), given = data.samples(), checked_options(self.options, data.variables)
        n = sample.n if len(data.cohorts) > 1 and self.told != "exact" else data.n
        if self.told == "all":
            given["panel_size"] = data.panel or _POPULATION
            given["frequencies"] = study.frequency, panel.frequency
        elif self.told == "exact":
            given |= {"panel_size": math.inf, "check_ld": False}
        return core.susie_rss(sample.z, panel.R, n, z_method="score", **given)

    def score(self, data: Any, sample: StudyStatistics, result: Any) -> dict[str, Any]:
        """A failed fit has found nothing, and so counts against power."""
        failed = result.status > core.Status.NOT_CONVERGED
        sure = (result.pip > 0.9) & ~failed
        right = Ratio((sure & sample.causal).sum(), sure.sum())
        return set_scores(result.sets, sample.causal, failed) | {"causal if PIP > 0.9": right}


class ReferencePanel(DataTable):
    """The `[data]` table of a study of imperfect LD and meta-analyses."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {"susie_rss": PanelMethod}

    n: int = pydantic.Field(ge=10_000)
    variables: int = pydantic.Field(ge=2, le=5_000)
    causal: int = pydantic.Field(3, ge=1, le=100)  # the most in a locus
    panel: int | None = pydantic.Field(None, ge=10, le=_POPULATION)  # default: the study's own LD
    fst: float = pydantic.Field(0, ge=0, le=0.1)
    cohorts: list[pydantic.PositiveFloat] = pydantic.Field([1.0], min_length=1, max_length=100)
    missing: float = pydantic.Field(0, ge=0, le=1)  # the variants that each later cohort lacks
    run: pydantic.PositiveInt = 1  # neighbours that it lacks together
    design_seed: pydantic.NonNegativeInt = 1

    def samples(self) -> tuple[_Samples, _Samples]:
        """Return the LD and frequencies of the study and of the panel."""
        return _draw_samples(self.variables, self.panel, self.fst, self.design_seed)

    def build(self) -> Simulator:
        """Return the simulator."""
        if self.fst and not self.panel:
            raise ValueError("fst: only a panel can differ. Declare its size, as in panel = 500.")
        R, p = self.samples()[0].R, self.variables
        root = np.linalg.cholesky(R + 1e-9 * np.eye(p))
        shares = np.array(self.cohorts)[:, None] / sum(self.cohorts)
        low, high = np.log([_FIRST_Z, *[_FURTHER_Z] * (self.causal - 1)]).T

        def simulate(key: jax.Array) -> StudyStatistics:
            keys = jax.random.split(key, 4)
            places = jax.random.choice(keys[0], p, (self.causal,))
            size, sign, count = jax.random.uniform(keys[1], (3, self.causal))
            used = np.arange(self.causal) <= count[0] * self.causal
            sizes = used * jnp.sign(sign - 0.5) * jnp.exp(low + size * (high - low))
            effects = jnp.zeros(p).at[places].add(sizes)
            noise = jax.random.normal(keys[2], (len(shares), p)) @ root.T
            each = shares * (effects @ R) + shares**0.5 * noise
            seen = jax.random.uniform(keys[3], (len(shares), -(-p // self.run))) >= self.missing
            seen = seen.at[0].set(True)[:, np.arange(p) // self.run]
            share = (seen * shares).sum(0)
            return StudyStatistics((seen * each).sum(0) / share**0.5, self.n * share, effects != 0)

        return Simulator(simulate, {}, R)


@functools.lru_cache(maxsize=2)
def _draw_samples(p: int, panel: int | None, fst: float, seed: int) -> tuple[_Samples, _Samples]:
    rng = np.random.default_rng(seed)
    own, others = np.split(genotypes(rng, 2 * _POPULATION, p), 2)
    if fst:  # a population that descends from a few of these
        others = others[rng.integers(min(round(0.5 / fst), _POPULATION), size=_POPULATION)]
    return _measure(own), _measure(others[:panel] if panel else own)


def _measure(counts: Array) -> _Samples:
    return _Samples(correlations(cross_products(counts - counts.mean(0))), counts.mean(0) / 2)
