"""The everyday SuSiE functions, with the types that editors and type checkers show."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Unpack, overload

import jax
import numpy as np

from jaxstats import core
from jaxstats.api.arrays import Data
from jaxstats.api.susie.driver import fit_locus
from jaxstats.api.susie.fit import SusieFit, SusieFits
from jaxstats.api.susie.ld import LD
from jaxstats.api.susie.products import ProductsLocus
from jaxstats.api.susie.samples import SamplesLocus
from jaxstats.api.susie.summaries import SummaryLocus
from jaxstats.api.susie.trend import TrendLocus
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.association import ZMethod
from jaxstats.core.ibss.models import Family
from jaxstats.core.ibss.options import SusieKeywords

if TYPE_CHECKING:
    import pandas as pd


class _Frame(Protocol):
    def iterrows(self) -> Iterable[Any]: ...


# An array's type does not say its rank, so it counts as one trait, which is the usual case.
type _Trait = np.ndarray[Any, Any] | jax.Array | pd.Series[Any] | Sequence[float]
type _Traits = _Frame | Sequence[Sequence[float]]


class _Susie(SusieKeywords, total=False):
    intercept: bool
    covariates: Data | None
    family: Family
    saddlepoint: bool


class _SusieSs(SusieKeywords, total=False):
    X_colmeans: Data | None
    y_mean: Data | None


class _SusieRss(SusieKeywords, total=False):
    shat: Data | None
    var_y: Data | None
    frequencies: tuple[Data, Data] | None
    z_method: ZMethod
    check_ld: bool
    prior_variance: float | None


@overload
def susie(X: Data, y: _Trait, **options: Unpack[_Susie]) -> SusieFit: ...
@overload
def susie(X: Data, y: _Traits, **options: Unpack[_Susie]) -> SusieFits: ...
@explained_by(core.susie, keywords=SusieKeywords)
def susie(
    X: Data,
    y: _Traits | Data,
    *,
    intercept: bool = True,
    covariates: Data | None = None,
    family: Family = "gaussian",
    saddlepoint: bool = True,
    **options: Unpack[SusieKeywords],
) -> SusieFit | SusieFits:
    """Fit SuSiE to individual data. Returns a `SusieFit`, or `SusieFits` for many traits.

    Args:
        y: The outcome, shape (n,), or (n, traits).

    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(300, 50))
    >>> susie(X, X[:, 7] + rng.normal(size=300)).sets[0].variables
    array([7])
    """
    locus = SamplesLocus(X, y, covariates, intercept, family, saddlepoint)
    return fit_locus(locus, options).announced("susie")


@overload
def susie_ss(
    XtX: Data, Xty: _Trait, yty: Data, n: Data, **options: Unpack[_SusieSs]
) -> SusieFit: ...
@overload
def susie_ss(
    XtX: Data, Xty: _Traits, yty: Data, n: Data, **options: Unpack[_SusieSs]
) -> SusieFits: ...
@explained_by(core.susie_ss, keywords=SusieKeywords)
def susie_ss(
    XtX: Data,
    Xty: _Traits | Data,
    yty: Data,
    n: Data,
    *,
    X_colmeans: Data | None = None,
    y_mean: Data | None = None,
    **options: Unpack[SusieKeywords],
) -> SusieFit | SusieFits:
    """Fit SuSiE to the sufficient statistics of centred X and y.

    Returns a `SusieFit`, or `SusieFits` for many traits.

    Args:
        Xty: The cross-products of X with y, shape (p,), or (p, traits). Then `yty`, `n` and
            `y_mean` may have an entry for each trait.
    """
    locus = ProductsLocus(XtX, Xty, yty, n, X_colmeans, y_mean)
    return fit_locus(locus, options).announced("susie_ss")


@overload
def susie_rss(
    z: _Trait,
    R: Data | LD,
    n: Data | None = None,
    panel_size: float | None = None,
    **options: Unpack[_SusieRss],
) -> SusieFit: ...
@overload
def susie_rss(
    z: _Traits,
    R: Data | LD,
    n: Data | None = None,
    panel_size: float | None = None,
    **options: Unpack[_SusieRss],
) -> SusieFits: ...
@overload
def susie_rss(
    *,
    R: Data | LD,
    n: Data | None = None,
    panel_size: float | None = None,
    bhat: _Trait,
    **options: Unpack[_SusieRss],
) -> SusieFit: ...
@overload
def susie_rss(
    *,
    R: Data | LD,
    n: Data | None = None,
    panel_size: float | None = None,
    bhat: _Traits,
    **options: Unpack[_SusieRss],
) -> SusieFits: ...
@explained_by(core.susie_rss, keywords=SusieKeywords)
def susie_rss(
    z: _Traits | Data | None = None,
    R: Data | LD | None = None,
    n: Data | None = None,
    panel_size: float | None = None,
    *,
    bhat: _Traits | Data | None = None,
    shat: Data | None = None,
    var_y: Data | None = None,
    frequencies: tuple[Data, Data] | None = None,
    z_method: ZMethod = "wald",
    check_ld: bool = True,
    prior_variance: float | None = None,
    **options: Unpack[SusieKeywords],
) -> SusieFit | SusieFits:
    """Fit SuSiE to summary statistics. Returns a `SusieFit`, or `SusieFits` for many traits.

    Args:
        z: Shape (p,), or (p, traits). Then `var_y` may have an entry for each trait.
            A variable whose z is NaN is left out.
        R: The signed correlations between variables, shape (p, p), or an `LD`.
        n: The number of samples: one, one for each variable, one for each trait, or shape
            (p, traits). Without it, effects are taken to be small.
        check_ld: Refuse z that contradict R, and leave out a few variables whose sign does.

    >>> susie_rss([6.0, 5.5, 0.3], [[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]], 1000).pip.round(2)
    array([0.93, 0.07, 0.  ])
    """
    locus = SummaryLocus(
        z, R, n, panel_size, bhat, shat, var_y, frequencies, z_method, check_ld, prior_variance
    )
    return fit_locus(locus, options).announced("susie_rss")


@overload
def susie_trendfilter(y: _Trait, order: int = 0, **options: Unpack[SusieKeywords]) -> SusieFit: ...
@overload
def susie_trendfilter(
    y: _Traits, order: int = 0, **options: Unpack[SusieKeywords]
) -> SusieFits: ...
@explained_by(core.susie_trendfilter, keywords=SusieKeywords)
def susie_trendfilter(
    y: _Traits | Data, order: int = 0, **options: Unpack[SusieKeywords]
) -> SusieFit | SusieFits:
    """Find the points after which the mean of a series changes.

    Variable j is a change between points j and j + 1, and its coefficient is the rise there.
    Returns a `SusieFit`, or `SusieFits` for many series.

    Args:
        y: The series, shape (n,), or (n, series).

    >>> y = np.repeat([0.0, 4.0], 50) + np.random.default_rng(1).normal(size=100)
    >>> susie_trendfilter(y).sets[0].variables
    array([49])
    """
    return fit_locus(TrendLocus(y, order), options).announced("susie_trendfilter")
