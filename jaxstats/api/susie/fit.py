"""A SuSiE fit as users see it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from jaxstats.api.arrays import Array, Data, finite_array, require_count
from jaxstats.api.labels import Labels, align, describe, labels_of, listing
from jaxstats.core import Status
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.result import SusieFields

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False)
class CredibleSet:
    """Variables that hold one effect with probability `coverage`."""

    variables: Array  # 0-based indices, increasing
    names: list[Any] | None  # their labels, if the input had any
    effect: int  # the row of alpha
    coverage: float
    purity: float  # least absolute correlation between members
    mean_purity: float


@explained_by(SusieFields)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SusieFit(SusieFields[Array, float, int, bool]):
    """A SuSiE fit, in NumPy.

    Args:
        intercept: NaN for summary input without means.
        status: How the fit ended.
        sets: The credible sets, purest first.
        set_correlation: Between their most probable variables, shape (sets, sets).
        excluded: The indices of the variables left out: for a NaN z or NaN LD, or as suspects.
        names: The variables' labels, if the input had any.
        covariate_names: Those of the covariates.
        reason: Why the status is not OK.
        suspects: The variables whose z has the wrong sign for R. A good fit left them out.
    """

    intercept: float
    status: Status
    sets: list[CredibleSet]
    set_correlation: Array
    excluded: Array
    names: Labels = None
    covariate_names: Labels = None
    reason: str = ""
    suspects: Sequence[int] = ()

    @property
    def posterior_sd(self) -> Array:
        """The standard deviation of each variable's sparse effect, in the units of `coef`."""
        alpha, mu, mu2 = (values.T for values in self._without_null())
        variance: Array = (alpha * mu2 - (alpha * mu) ** 2).sum(-1).T
        sd: Array = np.sqrt(np.maximum(variance, 0)) / self.x_scale
        return sd

    @property
    def lfsr(self) -> Array:
        """For each effect, the local false sign rate: the chance of calling its sign wrongly."""
        from scipy.special import ndtr

        sd = np.sqrt(np.maximum(self.mu2 - self.mu**2, 0))
        wrong = np.where(sd > 0, ndtr(-np.abs(self.mu) / np.where(sd > 0, sd, 1)), self.mu == 0)
        return np.asarray((self.alpha * wrong).sum(1))

    def predict(self, X: Data, covariates: Data | None = None) -> Any:
        """Return the posterior mean of y for new rows: an array, or a Series if they have labels.

        For a binomial fit it is the log odds of being a case.

        Args:
            X: Shape (rows, p).
            covariates: Those of the new rows, if the fit had any.
        """
        if np.isnan(self.intercept):
            raise ValueError(
                "This fit has no intercept, as its input had no means. "
                "For centred rows, the prediction is X @ fit.coef."
            )
        samples = labels_of(X)
        predicted = self.intercept + _times("X", X, self.names, self.coef)
        if (covariates is None) != (len(self.covariate_coef) == 0):
            raise ValueError("Pass covariates to predict if, and only if, the fit had them.")
        if covariates is not None:
            covariates = align("covariates", covariates, samples, "X")
            if np.ndim(covariates) == 1:
                covariates = np.asarray(covariates).reshape(len(predicted), -1)
            predicted += _times("covariates", covariates, self.covariate_names, self.covariate_coef)
        if samples is None:
            return predicted
        import pandas as pd

        return pd.Series(predicted, samples)

    def sample(self, draws: int, seed: int | np.random.Generator = 0) -> Array:
        """Draw the sparse coefficients from the posterior. Returns shape (draws, p).

        Args:
            draws: How many.
            seed: A seed or a generator.
        """
        rng, rows = np.random.default_rng(seed), np.arange(require_count("draws", draws, 1))
        coef = np.zeros((len(rows), self.alpha.shape[1]))
        for effect in np.flatnonzero(self.V > 0):
            chosen = rng.choice(coef.shape[1], len(rows), p=self.alpha[effect])
            mu, mu2 = self.mu[effect, chosen], self.mu2[effect, chosen]
            coef[rows, chosen] += rng.normal(mu, np.sqrt(np.maximum(mu2 - mu**2, 0)))
        return coef[:, : len(self.pip)] / self.x_scale

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each variable. `credible_set` is the first of `sets` that holds it."""
        import pandas as pd

        membership = np.full(len(self.pip), np.nan)
        for number, found in reversed(list(enumerate(self.sets))):
            membership[found.variables] = number
        frame = pd.DataFrame({"pip": self.pip} | self._estimates(), index=self.names)
        frame.iloc[self.excluded] = np.nan
        return frame.assign(credible_set=pd.array(membership, "Int64"))

    def plot(self, positions: Data | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the PIPs, with each credible set in its own colour.

        Args:
            positions: Where each variable lies. Default: its index.
            ax: The axes to draw on. Default: those of a new figure.
        """
        from jaxstats.plots.pip import plot_pip

        if positions is not None:
            positions = finite_array(
                "positions", align("positions", positions, self.names, "the fit"), 1
            )
        return plot_pip(self.pip, [(s.variables, s.purity) for s in self.sets], positions, ax)

    def __repr__(self) -> str:
        if self.status > Status.NOT_CONVERGED:
            return f"SuSiE fit FAILED: {self.reason}."
        state = "converged" if self.converged else "NOT CONVERGED"
        lines = [
            f"SuSiE fit of {len(self.pip):,} variables, {state} after {self.niter} iterations: "
            f"{len(self.sets)} credible set(s)"
        ]
        for number, found in enumerate(self.sets):
            ranked = found.variables[np.argsort(-self.pip[found.variables], kind="stable")]
            members = [
                f"{j if self.names is None else self.names[j]} ({self.pip[j]:.2f})" for j in ranked
            ]
            summary = f"coverage {found.coverage:.3f}, purity {found.purity:.2f}"
            lines.append(f"  set {number}: {summary}: {listing(members)}")
            lines += self._details(found)
        lines += self._allowances()
        if self.suspects:
            lines.append(f"  left out for contradicting R: {describe(self.suspects, self.names)}")
        if len(missing := np.setdiff1d(self.excluded, self.suspects)):
            lines.append(f"  left out for NaN z or LD: {describe(missing, self.names)}")
        return "\n".join(lines)

    def _estimates(self) -> dict[str, Array]:
        return {"coef": self.coef, "sd": self.posterior_sd}

    def _details(self, found: Any) -> list[str]:
        return []

    def _allowances(self) -> list[str]:
        return [
            f"  allows for {what}" for what in allowances(self.panel_size, self.n_min, self.n_max)
        ]

    def _without_null(self) -> tuple[Array, ...]:
        return tuple(values[:, : len(self.pip)] for values in (self.alpha, self.mu, self.mu2))


def allowances(panel_size: float | None, n_min: float | None, n_max: float | None) -> Iterator[str]:
    """Say what a fit allowed for."""
    if panel_size is not None and panel_size < np.inf:
        yield f"the LD error of a panel of {panel_size:,.0f}"
    if n_min != n_max:
        yield f"sample sizes from {n_min:,.0f} to {n_max:,.0f}"


def _times(name: str, rows: Any, columns: Labels, coef: Array) -> Array:
    matrix = np.atleast_2d(finite_array(name, align(name, rows, columns, "the fit", axis=1), 1, 2))
    if matrix.shape[1] != len(coef):
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but the fit has {len(coef)}.")
    return np.asarray(matrix @ coef)


class SusieFits(Sequence[SusieFit]):
    """The fits of many traits, in their order. A failed trait keeps its place."""

    def __init__(self, fits: list[SusieFit], traits: Labels) -> None:
        self._fits = fits
        self.traits = traits

    @property
    def pip(self) -> Array:
        """Shape (traits, p). A failed trait's row is NaN."""
        return np.stack([fit.pip for fit in self])

    @property
    def status(self) -> list[Status]:
        """How each fit ended. Its `reason` says more."""
        return [fit.status for fit in self]

    def to_frame(self) -> "pd.DataFrame":
        """Stack each fit's frame, under its trait."""
        import pandas as pd

        keys = range(len(self)) if self.traits is None else self.traits
        return pd.concat([fit.to_frame() for fit in self], keys=keys, names=["trait", "variable"])

    @overload
    def __getitem__(self, trait: int | str) -> SusieFit: ...
    @overload
    def __getitem__(self, trait: slice) -> list[SusieFit]: ...
    def __getitem__(self, trait: int | str | slice) -> SusieFit | list[SusieFit]:
        """Select by position, or by a trait's name."""
        if not isinstance(trait, str):
            return self._fits[trait]
        if self.traits is None:
            raise KeyError(trait)
        return self._fits[int(self.traits.get_loc(trait))]

    def __iter__(self) -> Iterator[SusieFit]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        sets, troubled = sum(len(fit.sets) for fit in self), sum(map(bool, self.status))
        return f"SuSiE fits of {len(self)} traits: {sets} credible set(s), {troubled} fit(s) not OK"
