"""`kind = "series"`: series that share a source of noise, and half-sibling regression on them."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import pydantic

from jaxstats import core
from jaxstats.study.schema import DataTable, MethodTable
from jaxstats.study.scores import Ratio


class SeriesSample(NamedTuple):
    """One simulated data set."""

    measured: jax.Array  # (points, series)
    baseline: jax.Array  # (series,)
    changes: jax.Array  # (points, series) the true signal about the baseline


class _Denoiser(MethodTable):
    statistics: list[Literal["squared_error", "signal_kept"]] = ["squared_error", "signal_kept"]

    def _scores(self, estimate: jax.Array, changes: jax.Array) -> dict[str, Any]:
        centered = changes - changes.mean(0)
        available = {
            "squared_error": ((estimate - changes) ** 2).sum(0).mean(),
            "signal_kept": Ratio((estimate * centered).sum(), (centered**2).sum()),
        }
        return {name.replace("_", " "): available[name] for name in self.statistics}


class RawMethod(_Denoiser):
    """`model = "raw"`: no correction, with the baseline known."""

    def fit(self, data: Any, sample: SeriesSample) -> jax.Array:
        """Take the measurements as they are."""
        return sample.measured

    def score(self, data: Any, sample: SeriesSample, result: Any) -> dict[str, Any]:
        """Compare with the true changes."""
        return self._scores(result - sample.baseline, sample.changes)


class HalfSiblingMethod(_Denoiser):
    """`model = "half_sibling"`."""

    method: Literal["crossfit", "ols"] = "crossfit"
    folds: int = pydantic.Field(5, ge=2)

    def fit(self, data: Any, sample: SeriesSample) -> core.HalfSiblingResult:
        """Correct each series on all the others."""
        return core.half_sibling(sample.measured, method=self.method, folds=self.folds)

    def score(self, data: Any, sample: SeriesSample, result: Any) -> dict[str, Any]:
        """Compare the centred signal with the true changes. A failed fit corrects nothing."""
        signal = jnp.where(result.status == core.Status.OK, result.signal, sample.measured)
        return self._scores(signal - signal.mean(0), sample.changes)


class SeriesData(DataTable):
    """The `[data]` table of a denoising study."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {
        "raw": RawMethod,
        "half_sibling": HalfSiblingMethod,
    }

    series: int = pydantic.Field(ge=2, le=50_000)
    points: int = pydantic.Field(ge=4, le=50_000)
    baseline_mean: float = 0.0
    baseline_sd: pydantic.NonNegativeFloat = 0.0
    signal_sd: pydantic.PositiveFloat
    noise_sd: pydantic.NonNegativeFloat

    def build(self) -> tuple[Callable[[jax.Array], SeriesSample], dict[str, float]]:
        """Return the simulator."""

        def simulate(key: jax.Array) -> SeriesSample:
            normal = jax.random.normal(key, (self.points + 1, self.series + 1))
            baseline = self.baseline_mean + self.baseline_sd * normal[0, 1:]
            changes = self.signal_sd * normal[1:, 1:]
            return SeriesSample(
                baseline + changes + self.noise_sd * normal[1:, :1], baseline, changes
            )

        return simulate, {}
