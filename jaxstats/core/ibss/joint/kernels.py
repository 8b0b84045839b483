"""The compiled joint fits."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.allowances import Findings, allow_for, brief_if_refused, examine, reported
from jaxstats.core.ibss.association import Association, ReferenceLD, from_association
from jaxstats.core.ibss.choices import choose_likelihood, choose_places, shares
from jaxstats.core.ibss.joint import patterns
from jaxstats.core.ibss.joint.evidence import invert
from jaxstats.core.ibss.joint.gaps import impute_traits
from jaxstats.core.ibss.joint.likelihoods import Ancestries, Stacked, correlated
from jaxstats.core.ibss.joint.operators import SeparateGrams, SharedGram
from jaxstats.core.ibss.joint.prior import SharingPrior
from jaxstats.core.ibss.joint.result import fit_jointly
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.operators import Gram
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.protocols import Model
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.ld.leads import Scores
from jaxstats.core.numerics import divide, floats, greatest, record, require_shape, root, smallest
from jaxstats.core.status import Status


@record
class JointSetting:
    """The LD and the prior of a joint fit."""

    references: tuple[ReferenceLD, ...]  # one for each ancestry, or one for all traits
    covariances: Any = None  # (C, K, K), in place of the default patterns
    weights: Any = None  # (C,)
    residual_correlation: Any = None  # (K, K)


class Examined(NamedTuple):
    """An ancestry, ready to be fitted. It holds no matrix, so that a kernel need not copy one."""

    data: Statistics
    found: Findings


@kernel("standardize")
def examine_ancestry(trait: Association, reference: ReferenceLD, standardize: bool) -> Examined:
    """Check one ancestry, whose R must be finite. All that are alike can share this program."""
    z, R = floats(trait.z, reference.R)
    require_shape("R", R, z.shape * 2)
    trait = jax.tree.map(lambda values: jnp.asarray(values, z.dtype), trait)
    trait = _per_allele(trait, reference, standardize)
    data, scores = from_association(trait, R, standardize)
    gram, d = dataclasses.replace(data.gram, matrix=None), jnp.where(data.varies, data.d, 0)
    found = examine(data, scores, trait, reference)
    return Examined(dataclasses.replace(data, gram=gram, d=d), found)


def examine_ancestries(
    columns: Association, setting: JointSetting, options: SusieOptions
) -> tuple[Examined, ...]:
    """Examine each ancestry. They are the first axis of each array."""
    return tuple(
        examine_ancestry(_row(columns, k), reference, options.standardize)
        for k, reference in enumerate(setting.references)
    )


@kernel()
def fit_ancestries(
    examined: tuple[Examined, ...], setting: JointSetting, options: SusieOptions
) -> Fitted:
    """Fit ancestries that were examined in this setting."""
    each, found = jax.tree.map(lambda *leaves: jnp.stack(leaves), *examined)
    each, dtype = dataclasses.replace(each, gram=None), each.xty.dtype
    grams = tuple(
        dataclasses.replace(own.data.gram, matrix=jnp.asarray(reference.R, dtype))
        for own, reference in zip(examined, setting.references, strict=True)
    )
    exact = all(reference.exact for reference in setting.references)
    likelihood = Ancestries(_likelihoods(each, found, options, exact), SeparateGrams(grams))
    usual = patterns.ancestry_patterns(len(grams), dtype)
    return _fit(each, found, likelihood, usual, setting, options, each.varies)


@kernel()
def fit_traits(columns: Association, setting: JointSetting, options: SusieOptions) -> Fitted:
    """Fit traits, likewise. Unless n has an entry for each z, all must have the same variables."""
    (reference,) = setting.references
    z, R = floats(columns.z, reference.R)
    require_shape("R", R, z.shape[1:] * 2)
    columns = jax.tree.map(lambda values: jnp.asarray(values, z.dtype), columns)
    observed = ~jnp.isnan(z) & (jnp.diag(R) != 0)
    present, uneven = observed.any(0), columns.n.ndim == 2

    def examine_one(trait: Association) -> tuple[Statistics, Findings, Any]:
        whole, wanted = data, scores = from_association(trait, R, True)
        if uneven:  # the 0 is a placeholder, which the imputation gives no weight
            filled = jnp.where(present & ~data.present, 0, trait.z)
            n = jnp.where(data.present, trait.n, data.n)
            whole, wanted = from_association(dataclasses.replace(trait, z=filled, n=n), R, True)
        found = examine(data, scores, trait, reference)
        return dataclasses.replace(whole, gram=None), found, (wanted.z, wanted.noise)

    each, found, wanted = jax.lax.map(examine_one, columns)
    inverse_norm = present / root(jnp.diag(R), present)
    gram = SharedGram(Gram(R, inverse_norm, inverse_norm), each.d[:, None])
    given, T = setting.residual_correlation, len(z)
    residual = jnp.asarray(jnp.eye(T) if given is None else given, z.dtype)
    require_shape("residual_correlation", residual, (T, T))
    residual = (residual + residual.T) / 2
    if uneven:
        whitening = invert(residual[:, :, None])[0][:, :, 0]
        imputed = impute_traits(
            Scores(wanted[0], wanted[1], gram.gram), observed, whitening, found.error
        )
        found = found._replace(imputation=imputed)
    plain = Stacked(_likelihoods(each, found, options, exact=True), gram)
    likelihood = correlated(
        plain, jnp.sqrt(gram.multiples), residual, greatest(found.error), len(R)
    )
    found = found._replace(panel_size=jnp.full(T, smallest(found.panel_size)))
    usual: tuple[patterns.Family, ...] = ()
    if setting.covariances is None:
        default = patterns.trait_weights(T)
        weights = default if setting.weights is None else setting.weights
        usual = patterns.trait_patterns(residual, _weights(weights, len(default), z.dtype))
    fitted = _fit(each, found, likelihood, usual, setting, options, observed)
    gaps = (observed != present).any() & (not uneven)
    status = jnp.where(gaps, jnp.int32(Status.BAD_INPUT), fitted.result.status)
    return fitted._replace(result=dataclasses.replace(fitted.result, status=status))


def _row(stacked: Any, k: Any) -> Any:
    return jax.tree.map(lambda values: values[k], stacked)


def _weights(given: Any, count: int, dtype: jnp.dtype) -> jax.Array:
    if given is not None:
        require_shape("mixture_weights", jnp.asarray(given), (count,))
    return shares(given, jnp.ones(count, bool), dtype)


def _per_allele(trait: Association, reference: ReferenceLD, standardize: bool) -> Association:
    """Give a trait the standard errors that put its effects on the scale of alleles, if it can."""
    var_y = jnp.ones((), trait.z.dtype) if trait.var_y is None else trait.var_y
    if trait.shat is not None:
        return dataclasses.replace(trait, var_y=var_y)
    if trait.frequency is None or standardize:
        return trait
    study, panel = trait.frequency, jnp.asarray(reference.frequency, trait.z.dtype)
    frequency = jnp.where(jnp.abs(study - 0.5) < 0.5, study, panel)
    known, present = jnp.abs(frequency - 0.5) < 0.5, ~jnp.isnan(trait.z)
    frequency = jnp.where(known, frequency, 0)
    variance = 2 * frequency * (1 - frequency)
    usual = jnp.where(known.any(), divide(variance.sum(), known.sum().astype(variance.dtype)), 0.5)
    squares = jnp.where(present, trait.n - 2, 1) + jnp.where(present, trait.z, 0) ** 2
    shat = jnp.sqrt(var_y / (jnp.where(known, variance, usual) * squares))
    return dataclasses.replace(trait, shat=shat, var_y=var_y)


def _likelihoods(each: Statistics, found: Findings, options: SusieOptions, exact: bool) -> Any:
    def one(data: Statistics, found: Findings) -> Any:
        return allow_for(found, choose_likelihood(data, options), data, exact)

    return jax.vmap(one)(each, found)


def _fit(
    each: Statistics,
    found: Findings,
    likelihood: Any,
    families: tuple[patterns.Family, ...],
    setting: JointSetting,
    options: SusieOptions,
    observed: jax.Array,
) -> Fitted:
    dtype, K = each.xty.dtype, len(each.xty)
    pooled: dict[str, Any] = {
        "varies": each.varies.any(0),
        "present": each.present.any(0),
        "n": each.n.max(),
    }
    data = dataclasses.replace(
        each, gram=likelihood.gram, y_variance=each.y_variance.mean(), **pooled
    )
    scale = jnp.asarray(options.scaled_prior_variance * data.y_variance, dtype)
    if setting.covariances is not None:
        given, scale = jnp.asarray(setting.covariances, dtype), jnp.ones_like(scale)
        require_shape("The prior's covariances", given, (None, K, K))
        weights = _weights(setting.weights, len(given), dtype)
        families = (patterns.Matrices(weights, (given + given.mT) / 2),)
    method = "optim" if options.estimate_prior_variance else "fixed"
    prior: Any = SharingPrior(
        families, scale, jnp.asarray(options.check_null_threshold, dtype), method
    )
    model = Model(likelihood, prior, choose_places(data, options))
    result = fit_jointly(data, model, brief_if_refused(options, found), observed)
    result = dataclasses.replace(result, **reported(found, result.status))
    if found.verdict is None:
        return Fitted(result)
    column = found.verdict.refused.argmax()
    return Fitted(result, _row(found.verdict, column), column)
