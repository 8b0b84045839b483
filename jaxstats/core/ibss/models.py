"""SuSiE's entry points, one for each kind of input."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.association import Z_METHODS, Association, from_association
from jaxstats.core.ibss.fit import SusieResult, fit_problem
from jaxstats.core.ibss.operators import Gram, Spectral
from jaxstats.core.ibss.options import SusieOptions, parse_options
from jaxstats.core.ibss.problem import from_statistics
from jaxstats.core.ibss.samples import Samples, from_samples, gram_pays, prepare_samples
from jaxstats.core.ld.consistency import judge_windows
from jaxstats.core.ld.windows import Windows, gather_windows
from jaxstats.core.numerics import center, floats, root
from jaxstats.core.status import Status


def susie(
    X: ArrayLike,
    y: ArrayLike,
    *,
    intercept: bool = True,
    covariates: ArrayLike | None = None,
    **options: Any,
) -> SusieResult:
    """Fit SuSiE to individual data.

    Args:
        X: Shape (n, p).
        y: Shape (n,).
        intercept: Centre X and y. Static.
        covariates: Shape (n, k). They are projected out of X and y, and n falls by their rank.
        **options: The fields of `SusieOptions`.
    """
    return _susie(X, y, covariates, intercept, samples_options(options, intercept))


def susie_ss(
    XtX: ArrayLike,
    Xty: ArrayLike,
    yty: ArrayLike,
    n: ArrayLike,
    *,
    X_colmeans: ArrayLike = jnp.nan,
    y_mean: ArrayLike = jnp.nan,
    **options: Any,
) -> SusieResult:
    """Fit SuSiE to the sufficient statistics of centred X and y.

    Args:
        XtX: Shape (p, p), symmetric.
        Xty: Shape (p,).
        yty: The sum of squares of y.
        n: The number of samples.
        X_colmeans: Column means before centring. Only the intercept needs them.
        y_mean: The mean of y before centring, likewise.
        **options: The fields of `SusieOptions`.
    """
    return fit_statistics(XtX, Xty, yty, n, X_colmeans, y_mean, True, None, parse_options(options))


def susie_rss(
    z: ArrayLike | None = None,
    R: ArrayLike | None = None,
    n: ArrayLike | None = None,
    *,
    bhat: ArrayLike | None = None,
    shat: ArrayLike | None = None,
    var_y: ArrayLike | None = None,
    z_method: str = "wald",
    check_ld: bool = True,
    **options: Any,
) -> SusieResult:
    """Fit SuSiE to summary statistics.

    Args:
        z: Shape (p,). A variable whose z is NaN is left out.
        R: The correlations between variables, shape (p, p), symmetric and finite.
        n: The number of samples. Without it, effects are taken to be small.
        bhat: Marginal effects, with `shat` in place of `z`.
        shat: Their standard errors.
        var_y: The variance of the outcome. It puts coefficients in the units of the data.
        z_method: "wald" for t-statistics, "score" for √(n − 1) times a correlation. Static.
        check_ld: Set the status to `LD_MISMATCH` if z contradicts R. Static.
        **options: The fields of `SusieOptions`, and `prior_variance` when `n` is not given.
    """
    if R is None:
        raise ValueError("R is required: pass the correlations between the variables.")
    require_one_statistic(z, bhat, shat, z_method)
    trait = Association(jnp.divide(bhat, shat) if z is None else z, n, shat, var_y)  # type: ignore[arg-type]
    chosen = association_options(options, n is not None)
    result, windows = fit_association(trait, R, None, z_method, check_ld, chosen)
    if windows is None:
        return result
    status = jnp.where(judge_windows(windows).refused, jnp.int32(Status.LD_MISMATCH), result.status)
    return dataclasses.replace(result, status=status)


def require_one_statistic(z: Any, bhat: Any, shat: Any, z_method: str) -> None:
    """Refuse anything but z alone, or bhat with shat."""
    if (z is None) == (bhat is None) or (bhat is None) != (shat is None):
        raise ValueError("Pass either z, or both bhat and shat.")
    if z_method not in (Z_METHODS if bhat is None else ["wald"]):
        raise ValueError(f'z_method must be "wald", or "score" with z, got {z_method!r}.')


def samples_options(keywords: Mapping[str, Any], intercept: bool) -> SusieOptions:
    """Parse the options of `susie`."""
    options = parse_options(keywords)
    if options.infinitesimal and not intercept:
        raise ValueError('unmappable_effects="inf" needs intercept=True. Leave it out.')
    return options


def association_options(keywords: Mapping[str, Any], n_known: bool) -> SusieOptions:
    """Parse the options of `susie_rss`, which has defaults of its own."""
    chosen = {"estimate_residual_variance": False, "max_iter": 50, **keywords}
    if n_known and "prior_variance" in chosen:
        raise ValueError("prior_variance is for fits without n. Use scaled_prior_variance.")
    if not n_known:
        chosen["scaled_prior_variance"] = chosen.pop("prior_variance", 50.0)
    if chosen.get("unmappable_effects") == "inf":  # τ² starts at 0 and moves only with σ²
        chosen["estimate_residual_variance"] = keywords.get("estimate_residual_variance", True)
    options = parse_options(chosen)
    if not n_known and (options.estimate_residual_variance or options.nig):
        raise ValueError("The residual variance cannot be estimated without n. Pass n.")
    return options


@kernel("intercept")
def _susie(
    X: ArrayLike, y: ArrayLike, covariates: ArrayLike | None, intercept: bool, options: SusieOptions
) -> SusieResult:
    X, y = floats(X, y)
    chex.assert_rank([X, y], [2, 1])
    chex.assert_equal_shape_prefix([X, y], 1)
    if covariates is not None:
        covariates = jnp.asarray(covariates, y.dtype).reshape(len(y), -1)
    X, offset = center(X) if intercept else (X, jnp.zeros_like(X[0]))
    form_gram = gram_pays(*X.shape)
    samples = prepare_samples(
        X.T, offset, covariates, intercept, options.standardize, form_gram, False
    )
    return fit_samples(X.T, samples, y, jnp.ones(X.shape[1], bool), options)


@kernel()
def fit_samples(
    variables: jax.Array, samples: Samples, y: jax.Array, present: ArrayLike, options: SusieOptions
) -> SusieResult:
    """Fit one outcome on prepared individual data."""
    return fit_problem(from_samples(variables, samples, y, present), options)


@kernel()
def fit_statistics(
    XtX: ArrayLike,
    Xty: ArrayLike,
    yty: ArrayLike,
    n: ArrayLike,
    x_mean: ArrayLike,
    y_mean: ArrayLike,
    present: ArrayLike,
    spectrum: Spectral | None,
    options: SusieOptions,
) -> SusieResult:
    """Fit sufficient statistics, of which only the `present` variables count."""
    XtX, Xty = floats(XtX, Xty)
    chex.assert_shape(XtX, Xty.shape * 2)
    yty, n, x_mean, y_mean = (jnp.asarray(value, Xty.dtype) for value in (yty, n, x_mean, y_mean))
    x_mean, present = (jnp.broadcast_to(value, Xty.shape) for value in (x_mean, present))
    problem = from_statistics(XtX, Xty, yty, n, options.standardize, present)
    problem = dataclasses.replace(
        problem, x_nuisance=x_mean[None], y_nuisance=y_mean[None], spectrum=_times(spectrum, n - 1)
    )
    return fit_problem(problem, options)


@kernel("z_method", "check_ld")
def fit_association(
    trait: Association,
    R: ArrayLike,
    spectrum: Spectral | None,
    z_method: str,
    check_ld: bool,
    options: SusieOptions,
) -> tuple[SusieResult, Windows | None]:
    """Fit one trait's summary statistics, and gather what checking them against R needs."""
    z, R = floats(trait.z, R)
    chex.assert_shape(R, z.shape * 2)
    shat = None if trait.shat is None else jnp.asarray(trait.shat, z.dtype)
    problem = from_association(trait._replace(z=z, shat=shat), R, z_method, options.standardize)
    problem = dataclasses.replace(problem, spectrum=_times(spectrum, problem.n - 1))
    result = fit_problem(problem, options)
    if not check_ld:
        return result, None
    scores = problem.xty / jnp.sqrt(jnp.where(problem.varies, problem.d, 1) * problem.y_variance)
    given = problem.gram, scores, result.alpha[:, : len(z)], result.V > 0
    return result, gather_windows(*jax.lax.stop_gradient(given))


@kernel()
def correlation_spectrum(matrix: jax.Array, present: jax.Array) -> Spectral:
    """Decompose the correlations of the variables present, for many fits to share."""
    varies = present & (jnp.diag(matrix) != 0)
    inverse_norm = varies / root(jnp.diag(matrix), varies)
    return Gram(matrix, inverse_norm, inverse_norm).spectrum()


def _times(spectrum: Spectral | None, factor: jax.Array) -> Spectral | None:
    """Turn the spectrum of the correlations into that of the standardised X'X."""
    return None if spectrum is None else Spectral(spectrum.values * factor, spectrum.vectors)
