"""SuSiE's entry points, one for each kind of input."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, get_args

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.docstrings import explained_by
from jaxstats.core.failed_fits import guard_derivatives
from jaxstats.core.ibss.association import Association, ReferenceLD, ZMethod
from jaxstats.core.ibss.kernels import (
    CrossProducts,
    Individuals,
    OutcomeProducts,
    fit_association,
    fit_products,
    fit_samples,
)
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions, parse_options
from jaxstats.core.ibss.result import SusieResult
from jaxstats.core.ibss.samples import gram_pays, prepare_samples
from jaxstats.core.numerics import center, floats, require_shape

Family = Literal["gaussian", "binomial"]
takes_options = functools.partial(explained_by, SusieOptions, keywords=SusieKeywords)


@takes_options()
def susie(
    X: ArrayLike,
    y: ArrayLike,
    *,
    intercept: bool = True,
    covariates: ArrayLike | None = None,
    family: Family = "gaussian",
    saddlepoint: bool = True,
    **options: Unpack[SusieKeywords],
) -> SusieResult:
    """Fit SuSiE to individual data.

    Args:
        X: The variables, shape (n, p).
        y: The outcome, shape (n,).
        intercept: Centre X and y. Static.
        covariates: Shape (n, k). They are projected out of X and y, and n falls by their rank.
        family: "binomial" fits a logistic regression to an outcome of two values, of which the
            higher marks the cases. Coefficients are then log odds. Static.
        saddlepoint: Allow for an outcome that is plainly not normal, whose tails give rare
            variants large scores by chance. "NIG" and "inf" do without. Static.
    """
    chosen = samples_options(options, intercept, family)
    skewed = saddlepoint and takes_saddlepoint(chosen, intercept, family)
    return _susie(X, y, covariates, chosen, intercept, family, skewed)


@takes_options()
def susie_ss(
    XtX: ArrayLike,
    Xty: ArrayLike,
    yty: ArrayLike,
    n: ArrayLike,
    *,
    X_colmeans: ArrayLike | None = None,
    y_mean: ArrayLike | None = None,
    **options: Unpack[SusieKeywords],
) -> SusieResult:
    """Fit SuSiE to the sufficient statistics of centred X and y.

    Args:
        XtX: The cross-products of X, shape (p, p), symmetric.
        Xty: Those of X with y, shape (p,).
        yty: The sum of squares of y.
        n: The number of samples.
        X_colmeans: Column means before centring. Only the intercept needs them.
        y_mean: The mean of y before centring, likewise.
    """
    trait, shared = OutcomeProducts(Xty, yty, n, y_mean), CrossProducts(XtX, X_colmeans)
    return _susie_ss(trait, shared, parse_options(options))


@takes_options()
def susie_rss(
    z: ArrayLike | None = None,
    R: ArrayLike | None = None,
    n: ArrayLike | None = None,
    panel_size: ArrayLike | None = None,
    *,
    bhat: ArrayLike | None = None,
    shat: ArrayLike | None = None,
    var_y: ArrayLike | None = None,
    frequencies: tuple[ArrayLike, ArrayLike] | None = None,
    z_method: ZMethod = "wald",
    check_ld: bool = True,
    prior_variance: ArrayLike | None = None,
    **options: Unpack[SusieKeywords],
) -> SusieResult:
    """Fit SuSiE to summary statistics.

    Args:
        z: Shape (p,). A variable whose z is NaN is left out.
        R: The correlations between variables, shape (p, p), symmetric and finite.
        n: The number of samples: one, or one for each variable. Without it, effects are taken to
            be small.
        bhat: Marginal effects, with `shat` in place of `z`.
        shat: Their standard errors.
        var_y: The variance of the outcome. It puts coefficients in the units of the data.
        panel_size: The number of samples that R was computed from. The fit allows for that error,
            or for a greater one that the data show. None goes by the data alone, and `math.inf`
            takes R as exact.
        frequencies: The allele frequencies of the study, and those of the panel for the alleles
            that R counts, each of shape (p,). They show how far the two populations differ.
        z_method: "wald" for t-statistics, "score" for √(n − 1) times a correlation. Static.
        check_ld: Set the status to `LD_MISMATCH` if z contradicts R. Static.
        prior_variance: Without `n`, the effects' prior variance on the scale of z. Default: 50.
    """
    if R is None:
        raise ValueError("R is required: pass the correlations between the variables.")
    require_one_statistic(z, bhat, shat, z_method)
    study, panel = frequencies or (None, None)
    n = jnp.asarray(n) if isinstance(n, Sequence) else n
    trait = Association(bhat if z is None else z, n, shat, var_y, study, z_method=z_method)
    chosen = association_options(options, None if n is None else jnp.ndim(n), prior_variance)
    return _susie_rss(trait, reference_ld(R, panel_size, panel, check_ld), chosen)


def reference_ld(R: Any, panel_size: Any, frequency: Any, check: bool) -> ReferenceLD:
    """Describe the LD. One that is known to be exact needs no model of its error."""
    exact = isinstance(panel_size, float) and panel_size == math.inf
    return ReferenceLD(R, panel_size, frequency, bool(check), exact)


def require_one_statistic(z: Any, bhat: Any, shat: Any, z_method: str) -> None:
    """Refuse anything but z alone, or bhat with shat."""
    if (z is None) == (bhat is None) or (bhat is None) != (shat is None):
        raise ValueError("Pass either z, or both bhat and shat.")
    if z_method not in (get_args(ZMethod) if bhat is None else ["wald"]):
        raise ValueError(f'z_method must be "wald", or "score" with z, got {z_method!r}.')


def samples_options(keywords: Mapping[str, Any], intercept: bool, family: str) -> SusieOptions:
    """Parse the options of `susie`."""
    # An effect without evidence changes nothing, and here each one costs many regressions.
    defaults = {"check_null_threshold": 0.1} if family == "binomial" else {}
    options = parse_options({**defaults, **keywords})
    if options.infinitesimal and not intercept:
        raise ValueError('unmappable_effects="inf" needs intercept=True. Leave it out.')
    if family not in get_args(Family):
        raise ValueError(f"family must be one of {get_args(Family)}, got {family!r}.")
    if family == "binomial":
        noise = [name for name in keywords if "residual" in name and keywords[name] is not None]
        if (
            stray := noise
            + ["unmappable_effects"] * options.infinitesimal
            + ["intercept"] * (not intercept)
        ):
            raise ValueError(f'{stray[0]} does not go with family="binomial". Leave it out.')
    return options


def takes_saddlepoint(options: SusieOptions, intercept: bool, family: str) -> bool:
    """Whether the model is the plain one, for which the correction is made."""
    return family == "gaussian" and intercept and not (options.nig or options.infinitesimal)


def association_options(
    keywords: Mapping[str, Any], n_rank: int | None, prior_variance: ArrayLike | None
) -> SusieOptions:
    """Parse the options of `susie_rss`, whose defaults differ. `n_rank` is None without n."""
    n_known = n_rank is not None
    chosen = {"estimate_residual_variance": False, **keywords}
    if n_known and prior_variance is not None:
        raise ValueError("prior_variance is for fits without n. Use scaled_prior_variance.")
    if not n_known:
        chosen["scaled_prior_variance"] = 50.0 if prior_variance is None else prior_variance
    if chosen.get("unmappable_effects") == "inf":  # τ² starts at 0 and moves only with σ²
        chosen["estimate_residual_variance"] = keywords.get("estimate_residual_variance", True)
    options = parse_options(chosen)
    if not n_known and (options.estimate_residual_variance or options.nig):
        raise ValueError("The residual variance cannot be estimated without n. Pass n.")
    if n_rank and (options.nig or options.infinitesimal):
        raise ValueError('"NIG" and "inf" need one n for all variables. Leave them out.')
    return options


@kernel("intercept", "family", "skewed")
def _susie(
    X: Any,
    y: Any,
    covariates: Any,
    options: SusieOptions,
    intercept: bool,
    family: str,
    skewed: bool,
) -> SusieResult:
    def fit(X: Any, y: Any, covariates: Any, options: SusieOptions) -> SusieResult:
        X, y = floats(X, y)
        require_shape("X", X, (None, None))
        require_shape("y", y, X.shape[:1])
        if covariates is not None:
            covariates = jnp.asarray(covariates, y.dtype).reshape(len(y), -1)
        X, offset = center(X) if intercept else (X, jnp.zeros_like(X[0]))
        form_gram = family == "gaussian" and gram_pays(*X.shape)
        settings = intercept, options.standardize, form_gram, False, skewed
        samples = prepare_samples(X.T, offset, jnp.ones_like(y), covariates, *settings)
        shared = Individuals(X.T, samples, jnp.ones(X.shape[1], bool), family)
        return fit_samples(y, shared, options).result

    return guard_derivatives(fit, X, y, covariates, options)


@kernel()
def _susie_ss(*inputs: Any) -> SusieResult:
    return guard_derivatives(lambda *given: fit_products(*given).result, *inputs)


@kernel()
def _susie_rss(*inputs: Any) -> SusieResult:
    def fit(trait: Association, reference: ReferenceLD, options: SusieOptions) -> SusieResult:
        if trait.shat is not None:  # it holds bhat so far
            trait = dataclasses.replace(trait, z=jnp.divide(*floats(trait.z, trait.shat)))
        return fit_association(trait, reference, options).result

    return guard_derivatives(fit, *inputs)
