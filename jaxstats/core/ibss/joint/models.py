"""The entry points of the joint models."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.docstrings import explained_by
from jaxstats.core.failed_fits import guard_derivatives
from jaxstats.core.ibss.association import Association, ZMethod
from jaxstats.core.ibss.joint.kernels import (
    JointSetting,
    examine_ancestries,
    fit_ancestries,
    fit_traits,
)
from jaxstats.core.ibss.joint.result import JointResult
from jaxstats.core.ibss.models import reference_ld, require_one_statistic, susie_rss
from jaxstats.core.ibss.options import JointKeywords, Numbers, SusieOptions, parse_options
from jaxstats.core.numerics import floats

_LEAST_LBF = 0.1  # faint effects go, but not the weak ones by which a fit finds opposed neighbours


@explained_by(SusieOptions, susie_rss, keywords=JointKeywords)
def susie_ancestries(
    z: ArrayLike | None = None,
    R: Sequence[ArrayLike] | ArrayLike | None = None,
    n: Numbers | None = None,
    prior_covariance: ArrayLike | None = None,
    *,
    bhat: ArrayLike | None = None,
    shat: ArrayLike | None = None,
    var_y: Numbers | None = None,
    panel_size: Any = None,
    frequencies: tuple[ArrayLike, ArrayLike] | None = None,
    z_method: ZMethod = "wald",
    check_ld: bool = True,
    **options: Unpack[JointKeywords],
) -> JointResult:
    """Fit one trait in K ancestries, each with its own LD, samples and variables.

    Args:
        z: Shape (p, K), for the same alleles in all, and NaN where an ancestry lacks a variable.
        R: K matrices of correlations, each of shape (p, p). Where z is NaN they may hold anything.
        n: The number of samples: shape (K,), or (p, K) where it varies.
        prior_covariance: Of an effect's K sizes, in the units of the coefficients. Each effect
            gets its own multiple of it, unless `estimate_prior_variance` is False. Default: a
            mixture of patterns, from which each effect's covariance is estimated.
        var_y: The variance of the outcome in each ancestry. Default: 1.
        panel_size: The number of samples behind each R, as `susie_rss` takes it: one, or K.
        frequencies: The allele frequencies of the studies and of the panels, each (p, K).
        standardize: Share standardised effects. Default: False, which shares effects per allele
            where `shat` or `frequencies` give that scale. Static.
        estimate_residual_variance: Default: False. Static.
        refine: Refit without each set in turn, to escape a local optimum. Default: True for
            several ancestries, unless the prior is fixed. Static.
        check_null_threshold: The log Bayes factor that an effect must beat. Default: 0.1, or 0
            for one ancestry.
    """
    require_one_statistic(z, bhat, shat, z_method)
    if R is None or n is None:
        raise ValueError("R and n are required: pass a matrix and a sample size for each ancestry.")
    first, matrices = bhat if z is None else z, list(cast(Any, R))
    K = _columns(first)
    sizes = list(panel_size) if _is_several(panel_size) else [panel_size] * K
    if len(matrices) != K or len(sizes) != K:
        raise ValueError(f"z has {K} columns. Pass an R for each, and one panel_size or {K}.")
    study, panel = frequencies or (None, None)
    references = tuple(
        reference_ld(*own, None, check_ld) for own in zip(matrices, sizes, strict=True)
    )
    columns = Association(first, _array(n), shat, _array(var_y), study, z_method=z_method)
    setting = JointSetting(references, _array(prior_covariance))
    return _susie_ancestries(columns, panel, setting, ancestries_options(options, K))


@explained_by(SusieOptions, susie_rss, keywords=JointKeywords)
def susie_traits(
    z: ArrayLike,
    R: ArrayLike,
    n: Numbers,
    residual_correlation: ArrayLike | None = None,
    prior_covariances: Numbers | None = None,
    mixture_weights: Numbers | None = None,
    *,
    panel_size: ArrayLike | None = None,
    frequencies: tuple[ArrayLike, ArrayLike] | None = None,
    z_method: ZMethod = "wald",
    check_ld: bool = True,
    complete: bool = False,
    **options: Unpack[JointKeywords],
) -> JointResult:
    """Fit T traits at one locus, with a mixture prior over the ways to share an effect (mvSuSiE).

    Args:
        z: Shape (p, T). A NaN is missing: the LD and the other traits then speak for it.
        n: The number of samples: one, shape (T,), or (p, T) where it varies.
        residual_correlation: Between the traits' z at null variables, shape (T, T). Default: none,
            which is right only if no samples overlap.
        prior_covariances: The mixture's patterns, shape (C, T, T), for standardised coefficients.
            Each effect gets its own multiple of them, unless `estimate_prior_variance` is False.
            Default: each trait alone, then shared, loosely shared, independent, opposed, and
            like the residuals.
        mixture_weights: The patterns' weights, in any scale. Default: equal for those given, and
            else 0.4 over the single traits, then 0.15, 0.1, 0.2, 0.05 and 0.1.
        frequencies: The allele frequencies of the studies, shape (p,) or (p, T), and those of the
            panel, shape (p,).
        complete: Promise that each variable has a z for all traits or for none, which is quicker.
            If one does not, the status is `BAD_INPUT`. Static.
        standardize: Must be True, as z has no other scale.
        estimate_residual_variance: Must be False: it is 1 on that scale.
        residual_variance: Must be left out, likewise.
        residual_variance_lowerbound: Likewise.
        residual_variance_upperbound: Likewise.
        check_null_threshold: The log Bayes factor that an effect must beat. Default: 0.1, or 0
            for one trait.
    """
    require_one_statistic(z, None, None, z_method)
    study, panel = frequencies or (None, None)
    given = map(_array, (prior_covariances, mixture_weights, residual_correlation))
    setting = JointSetting((reference_ld(R, panel_size, panel, check_ld),), *given)
    columns = Association(z, _array(n), frequency=study, z_method=z_method)
    return _susie_traits(columns, setting, traits_options(options, _columns(z)), bool(complete))


def ancestries_options(keywords: Mapping[str, Any], columns: int) -> SusieOptions:
    """Parse the options of `susie_ancestries`."""
    learns = columns > 1 and bool(keywords.get("estimate_prior_variance", True))
    return _joint_options({"refine": learns, **keywords}, columns)


def _joint_options(keywords: Mapping[str, Any], columns: int) -> SusieOptions:
    defaults = {"standardize": False, "estimate_residual_variance": False}
    threshold = {"check_null_threshold": _LEAST_LBF * (columns > 1)}
    for name in keywords:
        if hasattr(SusieOptions, name) and name not in JointKeywords.__annotations__:
            raise TypeError(f"{name} is for a single trait, not for a joint fit. Leave it out.")
    return parse_options(defaults | threshold | dict(keywords))


def traits_options(keywords: Mapping[str, Any], columns: int) -> SusieOptions:
    """Parse those of `susie_traits`."""
    for name, value in keywords.items():
        noise = "residual_variance" in name and value is not None and value is not False
        if noise or (name == "standardize" and not value):
            raise ValueError(
                f"{name} has no use with the z-scores of several traits. Leave it out."
            )
    return _joint_options(keywords, columns)


def _columns(z: Any) -> int:
    if jnp.ndim(z) != 2:
        raise ValueError(
            f"z must have a row for each variable and a column for each ancestry or trait, "
            f"but its shape is {jnp.shape(z)}."
        )
    return int(jnp.shape(z)[1])


def _is_several(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def _array(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, Sequence) else value


def _transposed(columns: Association, uneven: bool = False) -> Association:
    """Put the ancestries or traits on the first axis of every array."""
    p, K = columns.z.shape

    def spread(values: Any, by_variable: bool) -> Any:
        shape = (p, K) if by_variable else (K,)
        return None if values is None else jnp.broadcast_to(values, shape).T

    z, frequency = columns.z, columns.frequency
    if columns.shat is not None:  # it holds bhat so far. A NaN must not reach the derivatives
        bhat, shat = floats(z, columns.shat)
        absent = jnp.isnan(bhat + shat)
        z = jnp.where(absent, jnp.nan, jnp.where(absent, 0, bhat) / jnp.where(absent, 1, shat))
    return dataclasses.replace(
        columns,
        z=z.T,
        n=spread(columns.n, uneven or jnp.ndim(columns.n) == 2),
        shat=spread(columns.shat, True),
        var_y=spread(columns.var_y, False),
        frequency=None if frequency is None else spread(frequency.reshape(p, -1), True),
    )


@kernel()
def _susie_ancestries(*inputs: Any) -> JointResult:
    def fit(columns: Association, panel: Any, setting: JointSetting, options: SusieOptions) -> Any:
        z, *_ = floats(columns.z, *(reference.R for reference in setting.references))
        columns, references = _transposed(dataclasses.replace(columns, z=z)), []
        for k, reference in enumerate(setting.references):
            present = ~jnp.isnan(columns.z[k] + jnp.diag(reference.R))
            R = jnp.where(present & present[:, None], reference.R, 0)
            frequency = None if panel is None else panel[:, k]
            references.append(dataclasses.replace(reference, R=R, frequency=frequency))
        given = None if setting.covariances is None else setting.covariances[None]
        setting = JointSetting(tuple(references), given)
        examined = examine_ancestries(columns, setting, options)
        return fit_ancestries(examined, setting, options).result

    return cast(JointResult, guard_derivatives(fit, *inputs))


@kernel("complete")
def _susie_traits(
    columns: Association, setting: JointSetting, options: SusieOptions, complete: bool
) -> JointResult:
    def fit(columns: Association, *others: Any) -> Any:
        return fit_traits(_transposed(columns, not complete), *others).result

    return cast(JointResult, guard_derivatives(fit, columns, setting, options))
