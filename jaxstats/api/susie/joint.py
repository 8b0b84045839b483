"""The everyday functions for several ancestries and for several traits."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

from jaxstats import core
from jaxstats.api.arrays import Data
from jaxstats.api.susie.driver import LocusResult, fit_locus
from jaxstats.api.susie.joint_fit import JointFit
from jaxstats.api.susie.joint_loci import AncestriesLocus, TraitsLocus
from jaxstats.api.susie.ld import LD
from jaxstats.api.susie.locus import Locus
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.association import ZMethod
from jaxstats.core.ibss.options import JointKeywords, SusieKeywords
from jaxstats.runner.blas import blas_threads


def _fit(locus: Locus, options: JointKeywords) -> LocusResult:
    with blas_threads(1):  # its matrices are small, and waking threads costs more than they do
        return fit_locus(locus, cast(SusieKeywords, options))


@explained_by(core.susie_ancestries, keywords=JointKeywords)
def susie_ancestries(
    z: Data | None = None,
    R: Sequence[Data | LD] | Mapping[Any, Data | LD] | Data | None = None,
    n: Data | None = None,
    prior_covariance: Data | None = None,
    *,
    bhat: Data | None = None,
    shat: Data | None = None,
    var_y: Data | None = None,
    panel_size: float | Sequence[float | None] | None = None,
    frequencies: tuple[Data, Data] | None = None,
    z_method: ZMethod = "wald",
    check_ld: bool = True,
    **options: Unpack[JointKeywords],
) -> JointFit:
    """Fit one trait in K ancestries, each with its own LD, samples and variables.

    Args:
        R: A matrix of signed correlations or an `LD` for each: a list, or a dict with the labels
            of z's columns. Where z is NaN a matrix may hold anything, and a DataFrame nothing.
        check_ld: Refuse z that contradict R, and leave out a few whose sign does.
    """
    given = bhat, shat, var_y, panel_size, frequencies, z_method, check_ld
    locus = AncestriesLocus(z, R, n, prior_covariance, *given)
    return cast(JointFit, _fit(locus, options).announced("susie_ancestries"))


@explained_by(core.susie_traits, keywords=JointKeywords)
def susie_traits(
    z: Data,
    R: Data | LD,
    n: Data,
    residual_correlation: Data | None = None,
    prior_covariances: Sequence[Data] | Data | None = None,
    mixture_weights: Data | None = None,
    *,
    panel_size: float | None = None,
    frequencies: tuple[Data, Data] | None = None,
    z_method: ZMethod = "wald",
    check_ld: bool = True,
    **options: Unpack[JointKeywords],
) -> JointFit:
    """Fit T traits at one locus, with a mixture prior over the ways to share an effect (mvSuSiE).

    Args:
        R: The signed correlations between variables, shape (p, p), or an `LD`.
        check_ld: Refuse z that contradict R, and leave out a few whose sign does.
    """
    prior = residual_correlation, prior_covariances, mixture_weights
    locus = TraitsLocus(z, R, n, *prior, panel_size, frequencies, z_method, check_ld)
    return cast(JointFit, _fit(locus, options).announced("susie_traits"))
