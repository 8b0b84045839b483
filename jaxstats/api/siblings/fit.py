"""What the everyday `half_sibling` returns."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstats import core
from jaxstats.api.arrays import Array, finite_array
from jaxstats.api.labels import align, labels_of, relabel
from jaxstats.api.siblings.checks import measurements, require_counts, sibling_array
from jaxstats.api.siblings.covariates import Covariates, encode
from jaxstats.api.siblings.derived import Relations
from jaxstats.core.siblings.inputs import EXTRAS
from jaxstats.core.siblings.result import SplitSeries

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_STEPS = 20  # in the signal that the diagnostics inject
_PLOTTED = 4


@dataclasses.dataclass(frozen=True, eq=False)
class HalfSiblingFit[Labelled](SplitSeries[Labelled, Array, Array]):
    """Series split into `signal` and `noise`, labelled like the input.

    The fields are those of `jaxstats.core.HalfSiblingResult`, in NumPy. `penalty` is NaN
    for a method without one.
    """

    _arguments: dict[str, Any] = dataclasses.field(repr=False)
    _noise: Array = dataclasses.field(repr=False)  # a copy that the user cannot have changed
    _sibling_names: Any = dataclasses.field(repr=False)
    _covariates: dict[str, Covariates] = dataclasses.field(repr=False)
    _relations: Relations = dataclasses.field(repr=False)
    _extras: dict[str, Any] = dataclasses.field(repr=False)  # those that are already computed

    @functools.cached_property
    def signal_se(self) -> Labelled:
        """The standard error of each corrected value, from the error of the correction alone."""
        errors: Labelled = relabel(self._extra("signal_se").signal_se, self.signal)
        return errors

    @functools.cached_property
    def factors(self) -> "Array | pd.DataFrame":
        """The noise as a few covariates, with a row for each of Y's.

        For counts the first is the log of the library size.
        """
        found = self._extra("factors")
        factors: Array = found.factors[:, : found.n_factors]
        if (index := labels_of(self.signal)) is None:
            return factors
        import pandas as pd

        return pd.DataFrame(factors, index, [f"factor{i + 1}" for i in range(found.n_factors)])

    @functools.cached_property
    def effects(self) -> "pd.DataFrame":
        """A row for each series and protected covariate, with `estimate`, `se` and `p`.

        For counts the estimate is the natural log of a fold change.
        """
        import pandas as pd

        if "protect" not in self._covariates:
            raise ValueError("There are no effects without covariates. Pass them as protect.")
        labels = [self._names, self._covariates["protect"].names]
        index = pd.MultiIndex.from_product(labels, names=["series", "covariate"])
        fields = vars(self._extra("effects").effects)
        return pd.DataFrame({name: values.T.ravel() for name, values in fields.items()}, index)

    @functools.cached_property
    def diagnostics(self) -> "pd.DataFrame":
        """A row for each series. Finding `signal_kept` takes one more fit."""
        import pandas as pd

        unmasked = ~_columns(self._arguments.get("mask", np.zeros(len(self._noise), bool)))
        noise = np.where(unmasked, _columns(self._noise), np.nan)
        after = _columns(self._arguments["Y"]) - noise
        stages = {"before": after + noise, "after": after}
        table = {"corrected": (~np.isnan(_columns(self._noise))).sum(0)}
        table |= {f"noise_{name}": _sd(values) for name, values in stages.items()}
        table |= {f"p2p_{name}": _sd(np.diff(v, axis=0)) / 2**0.5 for name, v in stages.items()}
        probe = _steps(*after.shape) * np.nan_to_num(table["noise_after"]) / 4
        if self._arguments.get("family") == "poisson":
            probe = np.nan_to_num(_columns(self._arguments["Y"])) * np.expm1(
                _steps(*after.shape) / 20
            )
        kept = self.survival(probe.reshape(self._noise.shape))
        table |= {"penalty": np.ravel(self.penalty), "signal_kept": np.ravel(kept)}
        table["status"] = np.array([core.Status(c).name for c in np.ravel(self.series_status)])
        return pd.DataFrame(table, index=self._names)

    def survival(self, injected: ArrayLike) -> Array:
        """Add a signal of Y's shape, fit again, and return the share of it kept in each series.

        Args:
            injected: The signal to add, in Y's units. Labels are matched to Y's.
        """
        injected = finite_array("injected", self._like_fitted("injected", injected, True), 1, 2)
        if injected.shape != self._noise.shape:
            raise ValueError(
                f"injected must have Y's shape, {self._noise.shape}, not {injected.shape}."
            )
        again = self._refit(Y=self._arguments["Y"] + injected)
        injected = _columns(self._relations.follow(injected))
        lost = _columns(again - self._noise)
        if self._arguments.get("family") == "poisson":  # there the noise scales what is added too
            Y, noise = _columns(self._arguments["Y"]), _columns(self._noise)
            scaled = injected * np.divide(noise, Y, out=np.zeros_like(Y), where=Y > 0)
            injected, lost = injected - scaled, lost - scaled
        unit = _unit(injected)
        probe, lost = _centered(np.where(np.isnan(lost), np.nan, injected / unit)), lost / unit
        with np.errstate(invalid="ignore"):
            kept: Array = 1 - (probe * np.nan_to_num(lost)).sum(0) / (probe**2).sum(0)
        return kept.reshape(self._noise.shape[1:])[()]

    def correct(
        self, Y: Labelled, siblings: ArrayLike | None = None, shared: ArrayLike | None = None
    ) -> Labelled:
        """Return the signal of new rows, which the model does not learn from.

        Each call repeats the fit, so pass rows in batches.

        Args:
            Y: The new rows, with the fit's series as columns.
            siblings: The same rows of the separate siblings, if the fit had such.
            shared: The same rows of the shared causes, if the fit had such.
        """
        old = self._arguments
        for name, value in (("siblings", siblings), ("shared", shared)):
            if (value is None) == (name in old):
                raise ValueError(f"Pass {name} for the new rows if and only if the fit had them.")
        ordered = self._like_fitted("the new rows", Y, False)
        new = {"Y": measurements("Y", ordered, self._noise.ndim)}
        count = len(new["Y"])
        if siblings is not None:
            siblings = align("siblings", siblings, self._sibling_names, "the fit", 1)
            new["siblings"] = sibling_array(siblings, labels_of(Y), count)
        if old.get("family") == "poisson":
            for name, rows in new.items():
                require_counts(name, rows)
        if shared is not None:
            like = self._covariates["shared"]
            new["shared"] = encode("shared", shared, labels_of(Y), count, like).values
        for name, rows in new.items():
            if rows.shape[1:] != old[name].shape[1:]:
                raise ValueError(
                    f"{name} has {rows.shape[1]} columns, but the fit had {old[name].shape[1]}."
                )
        for name in {"mask", "weights", "protect"} & old.keys():
            new[name] = np.zeros_like(old[name], shape=(count, *old[name].shape[1:]))
        joined = {name: np.concatenate([old[name], rows]) for name, rows in new.items()}
        signal = relabel(new["Y"] - self._refit(**joined, new_rows=count)[-count:], ordered)
        aligned: Labelled = align("signal", signal, labels_of(Y, 1), "Y", 1)
        return aligned

    def plot(
        self, series: Hashable | Sequence[Hashable] = None, time: ArrayLike | None = None
    ) -> "Figure":
        """Draw some series before and after.

        Args:
            series: Their labels, or positions if Y had no labels. Default: the first four.
            time: A time for each row. Default: Y's index, or the rows' numbers.
        """
        from jaxstats.plots.denoising import before_and_after

        names = list(self._names)
        wanted = names[:_PLOTTED] if series is None else np.atleast_1d(np.array(series, object))
        if unknown := [name for name in wanted if name not in names]:
            raise ValueError(f"There is no series {unknown[0]!r} to plot.")
        chosen = [names.index(name) for name in wanted]
        before = _columns(self._arguments["Y"])[:, chosen]
        mask = _columns(self._arguments.get("mask", np.zeros(len(before), bool)))
        return before_and_after(
            labels_of(self.signal) if time is None else time,
            before,
            before - _columns(self._noise)[:, chosen],
            np.broadcast_to(mask, (len(before), len(names)))[:, chosen],
            list(map(str, wanted)),
        )

    @property
    def _names(self) -> Any:
        if self._noise.ndim == 1:
            return [getattr(self.signal, "name", None) or 0]
        names = labels_of(self.signal, 1)
        return range(self._noise.shape[1]) if names is None else names

    def _like_fitted(self, name: str, value: Any, same_rows: bool) -> Any:
        value = align(name, value, labels_of(self.signal) if same_rows else None, "the fit")
        return align(name, value, labels_of(self.signal, 1), "the fit", 1)

    def _refit(self, **changes: Any) -> Array:
        noise: Array = self._relations.fit(self._arguments | changes).noise
        return noise

    def _extra(self, name: str) -> Any:
        if name not in self._extras:
            wanted = EXTRAS[:1] if name == "signal_se" else EXTRAS[1:]
            found = self._relations.fit(self._arguments | {"extras": wanted})
            self._extras.update(dict.fromkeys(wanted, found))
        return self._extras[name]


def _columns(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _centered(values: Array) -> Array:
    """Centre the columns, with zeros for NaN."""
    means = np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)
    centered: Array = np.nan_to_num(values - means)
    return centered


def _sd(values: Array) -> Array:
    counts = (~np.isnan(values)).sum(0)
    squares = (_centered(values / _unit(values)) ** 2).sum(0)
    sd: Array = _unit(values) * np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))
    return sd


def _unit(values: Array) -> Array:
    """Return for each column a unit in which its squares neither vanish nor overflow."""
    largest = np.fmax.reduce(np.abs(values))
    return np.where(largest > 0, largest, 1)


def _steps(points: int, series: int) -> Array:
    """Return a slow signal of unit variance for each series, as unlike the others' as can be."""
    steps, rng = min(_STEPS, points), np.random.default_rng(0)
    draws = rng.normal(size=(-(-series // (steps - 1)), steps, steps))
    draws[:, :, 0] = 1
    levels = np.hstack(list(np.linalg.qr(draws)[0][:, :, 1:]))[:, :series]
    signal: Array = levels[np.arange(points) * steps // points] * steps**0.5
    return signal
