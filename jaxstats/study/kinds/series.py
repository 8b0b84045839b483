"""`kind = "series"`: series that share a source of noise, and half-sibling regression on them."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.core.siblings.model import check_method
from jaxstats.study.schema import DataTable, Declared, MethodTable, Simulator, inside
from jaxstats.study.scores import Example, Ratio

_MOST_CELLS = 20_000_000
_DRAWN_POINTS = 500


class SeriesSample(NamedTuple):
    """One simulated data set."""

    measured: jax.Array  # (points, series)
    baseline: jax.Array  # (series,)
    changes: jax.Array  # (points, series) the true signal about the baseline


_Rows = Annotated[list[pydantic.PositiveInt], pydantic.Field(min_length=2, max_length=2)]
_Statistic = Literal["squared_error", "signal_kept", "level_error", "trend_kept", "dip_kept"]


class _Denoiser(MethodTable):
    statistics: list[_Statistic] = ["squared_error", "signal_kept"]

    def _scores(
        self, data: "SeriesData", sample: SeriesSample, signal: jax.Array, level: jax.Array
    ) -> dict[str, Any]:
        estimate, changes = signal - level, sample.changes
        centered = changes - changes.mean(0)
        ramp = _ramp(data.points)
        rise = (ramp * estimate[:, : data.trending]).sum(0).mean() / (ramp**2).sum()
        available = {
            "squared_error": ((estimate - changes) ** 2).sum(0).mean(),
            "signal_kept": Ratio((estimate * centered).sum(), (centered**2).sum()),
            "level_error": (signal - sample.baseline - changes).mean(),
        }
        if data.signal_trend:
            available["trend_kept"] = Ratio(rise, data.signal_trend)
        if data.dip:
            dip = data.dip_shape()[:, 0] - data.dip_shape().mean()
            available["dip_kept"] = Ratio(-(dip @ estimate[:, 0]) / (dip @ dip), data.dip)
        wanted = [name for name in self.statistics if name in available]
        shown = sample.measured - sample.baseline, changes, estimate
        example = Example(*(values[:_DRAWN_POINTS, 0] for values in shown))
        return {name.replace("_", " "): available[name] for name in wanted} | {"example": example}


class RawMethod(_Denoiser):
    """`model = "raw"`: no correction, with the baseline known."""

    def fit(self, data: Any, sample: SeriesSample) -> jax.Array:
        """Take the measurements as they are."""
        return sample.measured

    def score(self, data: Any, sample: SeriesSample, result: Any) -> dict[str, Any]:
        """Compare with the true changes."""
        return self._scores(data, sample, result, sample.baseline)


class HalfSiblingMethod(_Denoiser):
    """`model = "half_sibling"`."""

    method: Literal["crossfit", "ols", "ridge", "mean", "pca", "kernel"] = "crossfit"
    use_groups: bool = False
    folds: pydantic.PositiveInt | None = None
    penalty: pydantic.NonNegativeFloat | None = None
    components: pydantic.PositiveInt | None = None
    lags: int = pydantic.Field(0, ge=0, le=20)

    def check(self, data: Any) -> None:
        """Refuse options that don't go together."""
        if self.use_groups and data.groups < 2:
            raise ValueError("use_groups: the data have one group. Set groups to 2 or more.")
        with inside("method: "):
            check_method(self.method, self.penalty, self.components, self.folds, bool(self.lags))

    def fit(self, data: Any, sample: SeriesSample) -> core.HalfSiblingResult:
        """Correct each series on all the others, or on those of other groups."""
        return core.half_sibling(
            sample.measured * data.units(),
            groups=data.group_labels() if self.use_groups else None,
            **self.model_dump(include={"method", "folds", "penalty", "components", "lags"}),
        )

    def score(self, data: Any, sample: SeriesSample, result: Any) -> dict[str, Any]:
        """Compare the centred signal with the true changes. A failed fit corrects nothing."""
        ok = result.status == core.Status.OK
        signal = jnp.where(ok, result.signal / data.units(), sample.measured)
        return self._scores(data, sample, signal, signal.mean(0))


class Source(Declared):
    """One source of noise: `sd` times a standard normal, plus `mean` and a linear `trend`."""

    sd: pydantic.NonNegativeFloat
    mean: float = 0.0
    trend: float = 0.0  # from the first point to the last
    loadings: Literal["equal", "uniform", "normal"] = "equal"
    loading_mean: float = 1.0
    loading_spread: pydantic.NonNegativeFloat = 0.0  # the half-width, or the sd
    rows: _Rows | None = None  # the first and last point at which it acts, from 1
    decay: pydantic.PositiveFloat | None = None  # points in which it falls by a factor of e

    @pydantic.field_validator("loading_spread")
    @classmethod
    def _needs_distribution(cls, spread: float, info: pydantic.ValidationInfo) -> float:
        if spread and info.data.get("loadings") == "equal":
            raise ValueError('equal loadings have no spread. Set loadings to "uniform" or "normal"')
        return spread

    def draw(self, key: jax.Array, points: int, series: int) -> jax.Array:
        """Return its part of every measurement."""
        normal = jax.random.normal(key, (points + series,))
        course = self.mean + self.trend * _ramp(points) + self.sd * normal[:points, None]
        first = self.rows[0] if self.rows else 1
        if self.rows:
            course *= _within(self.rows, points)
        if self.decay:
            course *= np.exp(-np.maximum(np.arange(1, points + 1) - first, 0) / self.decay)[:, None]
        deviations = normal[points:]
        if self.loadings == "uniform":
            deviations = jax.scipy.special.erf(deviations / 2**0.5)
        return course * (self.loading_mean + self.loading_spread * deviations)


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
    signal_autocorrelation: float = pydantic.Field(0.0, gt=-1, lt=1)
    signal_trend: float = 0.0  # from the first point to the last, in the first `trending` series
    trending: pydantic.PositiveInt | None = None  # default: all
    dip: pydantic.NonNegativeFloat = 0.0  # the depth of a transit in the first series
    dip_rows: _Rows | None = None  # its first and last point
    groups: int = pydantic.Field(1, ge=1)  # of consecutive series
    group_signal_sd: pydantic.NonNegativeFloat = 0.0  # signal that a group's members share
    noise_sd: pydantic.NonNegativeFloat = 0.0  # a source that reaches every series equally
    sources: list[Source] = []
    unit_spread: float = pydantic.Field(0.0, ge=0, le=50)  # orders of magnitude between series

    def group_labels(self) -> np.ndarray:
        """Return each series' group."""
        return np.arange(self.series) * self.groups // self.series

    def dip_shape(self) -> np.ndarray:
        """Return 1 within the transit and 0 elsewhere, shape (points, 1)."""
        return _within(self.dip_rows or [0, 0], self.points)

    def units(self) -> np.ndarray:
        """Return the factor by which each series is multiplied before a method sees it."""
        return np.logspace(0, self.unit_spread, self.series)

    def build(self) -> Simulator:
        """Return the simulator."""
        for key in ("trending", "groups"):
            if (getattr(self, key) or 0) > self.series:
                raise ValueError(f"{key}: must be at most the number of series, {self.series}.")
        if self.series * self.points > _MOST_CELLS:
            raise ValueError(f"points: series × points must be at most {_MOST_CELLS:,}.")
        if bool(self.dip) != bool(self.dip_rows):
            raise ValueError("dip: its depth and dip_rows go together. Set both or neither.")
        spans = [("dip_rows", self.dip_rows), *(("sources", each.rows) for each in self.sources)]
        for key, rows in spans:
            if rows and not rows[0] <= rows[1] <= self.points:
                raise ValueError(f"{key}: rows must be [first, last], from 1 to {self.points}.")
        trends = self.signal_trend * (np.arange(self.series) < (self.trending or self.series))

        def simulate(key: jax.Array) -> SeriesSample:
            normal = jax.random.normal(key, (self.points + 1, self.series + 1))
            baseline = self.baseline_mean + self.baseline_sd * normal[0, 1:]
            own = normal[1:, 1:]
            if self.signal_autocorrelation:
                own = _autoregress(own, self.signal_autocorrelation)
            changes = self.signal_sd * own + trends * _ramp(self.points)
            if self.dip:
                changes -= self.dip * self.dip_shape() * (np.arange(self.series) == 0)
            if self.group_signal_sd:
                shared = jax.random.normal(jax.random.fold_in(key, 0), (self.points, self.groups))
                changes += self.group_signal_sd * shared[:, self.group_labels()]
            noise = self.noise_sd * normal[1:, :1]
            for index, source in enumerate(self.sources, 1):
                noise += source.draw(jax.random.fold_in(key, index), self.points, self.series)
            return SeriesSample(baseline + changes + noise, baseline, changes)

        return Simulator(simulate)


def _ramp(points: int) -> jax.Array:
    return jnp.linspace(-0.5, 0.5, points)[:, None]


def _within(rows: list[int], points: int) -> np.ndarray:
    numbers = np.arange(1, points + 1)[:, None]
    return ((rows[0] <= numbers) & (numbers <= rows[1])).astype(float)


@jax.jit  # so that the loop takes the correlation as a number, and a grid compiles once
def _autoregress(shocks: jax.Array, correlation: float) -> jax.Array:
    """Turn independent standard normal rows into a stationary AR(1) process of unit variance."""

    def step(last: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        return correlation * last + (1 - correlation**2) ** 0.5 * shock, last

    return jax.lax.scan(step, shocks[0], jnp.roll(shocks, -1, axis=0))[1]
