"""The everyday SuSiE functions for sufficient and summary statistics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstats import core
from jaxstats.api.arrays import (
    Array,
    as_array,
    in_float64,
    require_finite,
    require_length,
    require_number,
)
from jaxstats.api.labels import Labels, align, describe, labels_of
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import pad
from jaxstats.api.susie_options import check_options, pad_options
from jaxstats.api.susie_traits import Job, Layout, compiled, fit_traits
from jaxstats.api.symmetric import LD, SymmetricMatrix
from jaxstats.core.ibss.association import Association
from jaxstats.core.ibss.models import (
    association_options,
    fit_association,
    fit_statistics,
    require_one_statistic,
)
from jaxstats.core.ibss.options import parse_options


class _Traits:
    """Inputs that have a row for each variable of a matrix and perhaps a column for each trait."""

    def __init__(self, matrix: SymmetricMatrix, owner: str, name: str, given: Any) -> None:
        self._matrix, self._owner = matrix, owner
        self.names: Labels = labels_of(given) if matrix.names is None else matrix.names
        self.labels: Labels = labels_of(given, 1)
        self.values = self.by_variable(name, given)
        self.count, self.many = len(self.values), np.ndim(given) == 2

    def job(self, check: Callable[[int], Any], run: Callable[[Any], tuple[Any, Any]]) -> Job:
        """Describe the fitting of these traits."""
        return Job(check, run, self.count if self.many else None, self.labels)

    def by_variable(self, name: str, given: Any) -> Array:
        """Return shape (traits, p), in the order of the matrix and of the first input's traits."""
        given = align(name, given, self.names, self._owner)
        values = as_array(name, align(name, given, self.labels, "the traits", axis=1), 1, 2)
        require_length(name, values, self._matrix.p, f"variables of {self._owner}")
        return values.reshape(len(values), -1).T

    def by_trait(self, name: str, given: Any, least: float = -math.inf) -> Any:
        """Return a function that gives trait i's number, or None if there is none."""
        if given is None:
            return lambda _: None
        values = as_array(name, align(name, given, self.labels, "the traits"), 0, 1)
        if values.size != 1:
            require_length(name, values, self.count, "trait(s)")
        values = np.broadcast_to(values, self.count)
        wanted = "finite" if least == -math.inf else f"a finite number above {least:g}"

        def number(trait: int) -> float:
            return require_number(
                name, values[trait].item(), lambda x: least < x < math.inf, wanted
            )

        if np.ndim(given) == 0:
            number(0)  # a fault that all traits share is an error
        return number


def susie_ss(
    XtX: Any,
    Xty: Any,
    yty: Any,
    n: Any,
    *,
    X_colmeans: Any = None,
    y_mean: Any = None,
    **options: Any,
) -> Any:
    """Fit SuSiE to sufficient statistics. Takes the arguments of `jaxstats.core.susie_ss`.

    Returns a `SusieFit`, or `SusieFits` if Xty has a column for each of many traits.
    Then `yty`, `n` and `y_mean` may have an entry for each.
    """
    gram = SymmetricMatrix("XtX", XtX)
    traits = _Traits(gram, "XtX", "Xty", Xty)
    size, p = len(gram.matrix), gram.p
    numbers = (
        traits.by_trait("yty", yty, 0),
        traits.by_trait("n", n, 2),
        traits.by_trait("y_mean", y_mean),
    )
    x_mean = np.full(p, np.nan)
    if X_colmeans is not None:
        x_mean = traits.by_variable("X_colmeans", X_colmeans)[0]
        require_finite("X_colmeans", x_mean)
    chosen = pad_options(parse_options(check_options(options, p, traits.names)), p)
    present = pad(gram.usable, size)
    spectrum = gram.spectrum(present) if chosen.infinitesimal else None

    def check(trait: int) -> tuple[Any, ...]:
        xty = np.where(gram.usable, traits.values[trait], 0)
        require_finite("Xty", xty)
        squares, samples, mean = (number(trait) for number in numbers)
        return pad(xty, size), squares, samples, np.nan if mean is None else mean

    def run(trait: tuple[Any, ...]) -> tuple[Any, None]:
        xty, squares, samples, mean = trait
        given = gram.matrix, xty, squares, samples, pad(x_mean, size), mean
        return fit_statistics(*given, present, spectrum, chosen), None

    return fit_traits(Layout("susie_ss", p, chosen, traits.names), traits.job(check, run))


def susie_rss(
    z: Any = None,
    R: Any = None,
    n: Any = None,
    *,
    bhat: Any = None,
    shat: Any = None,
    var_y: Any = None,
    z_method: str = "wald",
    check_ld: bool = True,
    **options: Any,
) -> Any:
    """Fit SuSiE to summary statistics. Takes the arguments of `jaxstats.core.susie_rss`.

    `R` may be a `jaxstats.LD`. Returns a `SusieFit`, or `SusieFits` if z has a column for
    each of many traits. Then `n` and `var_y` may have an entry for each.

    >>> susie_rss([6.0, 5.5, 0.3], [[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]], 1000).pip.round(2)
    array([0.93, 0.07, 0.  ])
    """
    require_one_statistic(z, bhat, shat, z_method)
    ld = R if isinstance(R, LD) else LD(R)
    traits = _Traits(ld, "R", *(("z", z) if bhat is None else ("bhat", bhat)))
    errors = None if shat is None else traits.by_variable("shat", shat)
    if errors is not None and len(errors) not in (1, traits.count):
        raise ValueError(
            f"shat has {len(errors)} columns and bhat {traits.count}. They must agree."
        )
    samples, variance = traits.by_trait("n", n, 2), traits.by_trait("var_y", var_y, 0)
    chosen = association_options(check_options(options, ld.p, traits.names), n is not None)
    chosen, size = pad_options(chosen, ld.p), len(ld.matrix)

    def check(trait: int) -> Association:
        scores, error = traits.values[trait], None
        if errors is not None:
            error = errors[trait % len(errors)]
            if len(wrong := np.flatnonzero((error <= 0) | np.isinf(error))):
                raise ValueError(
                    "shat must be positive and finite, but it is not at "
                    f"{describe(wrong, traits.names)}. Set it to NaN to leave a variable out."
                )
            scores, error = scores / error, pad(error, size, 1)
        scores = _checked_z(scores, ld, traits.names)
        if chosen.prior_weights is not None and not np.any(
            chosen.prior_weights, where=~np.isnan(scores)
        ):
            raise ValueError(
                "Every variable with a prior weight is left out. Check z and R for NaN."
            )
        return Association(scores, samples(trait), error, variance(trait))

    def run(trait: Association) -> tuple[Any, Any]:
        spectrum = ld.spectrum(~np.isnan(trait.z)) if chosen.infinitesimal else None
        fit = compiled(fit_association, ld.p, "z_method", "check_ld")
        return fit(trait, ld.matrix, spectrum, z_method, bool(check_ld), chosen)

    return fit_traits(Layout("susie_rss", ld.p, chosen, traits.names), traits.job(check, run))


def estimate_s_rss(z: Any, R: Any, n: float | None = None, *, method: str = "null-mle") -> float:
    """Estimate how far z disagrees with R, as `jaxstats.core.estimate_s_rss` does."""
    return float(in_float64(core.estimate_s_rss, *_one_trait(z, R, n)[:3], method=method))


def kriging_rss(z: Any, R: Any, n: float | None = None, *, s: float | None = None) -> core.Kriging:
    """Predict each z from the others. Takes the arguments of `jaxstats.core.kriging_rss`.

    The result's fields are arrays, or Series if the variables have labels.
    """
    if s is not None:
        s = require_number("s", s, lambda x: 0 <= x <= 1, "between 0 and 1")
    *given, names = _one_trait(z, R, n)
    fields = vars(in_float64(core.kriging_rss, *given, s=s))
    if names is not None:
        import pandas as pd

        fields = {
            key: pd.Series(value, names) if value.ndim else value for key, value in fields.items()
        }
    return core.Kriging(**fields | {"s": float(fields["s"])})


def _one_trait(z: Any, R: Any, n: float | None) -> tuple[Any, ...]:
    ld = R if isinstance(R, LD) else LD(R)
    traits = _Traits(ld, "R", "z", z)
    if traits.count > 1:
        raise ValueError(f"z has {traits.count} columns. Pass one trait at a time.")
    require_memory("The eigendecomposition", 5 * 8 * ld.p**2, "Use a smaller region.")
    scores = _checked_z(traits.values[0], ld, traits.names)[: ld.p]
    return (
        scores,
        np.asarray(ld.matrix)[: ld.p, : ld.p],
        traits.by_trait("n", n, 2)(0),
        traits.names,
    )


def _checked_z(z: Array, ld: LD, names: Labels) -> Array:
    """Return z, padded, with NaN for every variable that is left out."""
    z = np.where(ld.usable, z, np.nan)
    if len(infinite := np.flatnonzero(np.isinf(z))):
        raise ValueError(
            f"z is infinite at {describe(infinite, names)}, as when a p-value underflows to 0. "
            "Compute z as the effect over its standard error."
        )
    if np.isnan(z).all():
        raise ValueError("Every z is NaN, or belongs to a NaN row of R. Check both.")
    return pad(z, len(ld.matrix), np.nan)
