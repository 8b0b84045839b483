"""Whether two signals have one causal variant, by the model of Giambartolomei et al. (2014)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.effect import log_bayes_factors
from jaxstats.core.ibss.evidence import NormalEvidence
from jaxstats.core.numerics import divide, floats, require_shape, result_record
from jaxstats.core.status import Status, first_status

# Caps the log Bayes factor of a variant that the other signal lacks, over the best common one.
# It matters only to an overlap below 1e-17.
_MOST_OUTSIDE = 40


@result_record
class ColocResult:
    """The posterior for each pair of signals. The shapes are those for one pair.

    Attributes:
        probabilities: H0 to H4, shape (5,): no effect, the first only, the second only, two
            different variants, and one variant. NaN unless `status` is OK.
        variant_h4: The probability that each variant is the shared one, given H4, shape (p,).
        shared: The index of the likeliest shared variant.
        shared_probability: Its `variant_h4`.
        lead1: The index of the first signal's largest Bayes factor among the common variants.
        lead2: That of the second.
        variants: How many variants both signals have.
        overlap1: The share of the first signal's posterior that lies on them.
        overlap2: That of the second. If either is small, the probabilities mislead.
        status: `BAD_INPUT` without a common variant, or with a prior or weight out of range.
            `NONFINITE` for an infinite Bayes factor.
    """

    probabilities: jax.Array
    variant_h4: jax.Array
    shared: jax.Array
    shared_probability: jax.Array
    lead1: jax.Array
    lead2: jax.Array
    variants: jax.Array
    overlap1: jax.Array
    overlap2: jax.Array
    status: jax.Array


class _Signal(NamedTuple):
    """One signal on the common variants."""

    lbf: jax.Array  # (p,) without the weights; −inf elsewhere
    log_weights: jax.Array | float
    shift: jax.Array  # the largest weighted log Bayes factor
    factors: jax.Array  # (p,) weighted Bayes factors, over the largest
    total: jax.Array
    overlap: jax.Array
    infinite: jax.Array


@kernel()
def coloc(
    first: ArrayLike,
    second: ArrayLike,
    p1: ArrayLike = 1e-4,
    p2: ArrayLike = 1e-4,
    p12: ArrayLike = 5e-6,
    *,
    prior_weights1: ArrayLike | None = None,
    prior_weights2: ArrayLike | None = None,
) -> ColocResult:
    """Colocalise every signal of one trait with every signal of another.

    The signals' axes lead in the result, so that `probabilities` has the shape (S1, S2, 5),
    except that `variant_h4` has (p, S1, S2). Use `vmap` for a list of separate pairs.

    Args:
        first: Natural log Bayes factors, shape (p,) or (p, S1). NaN marks an absent variant.
        second: Those of the other trait for the same variants, shape (p,) or (p, S2).
        p1: The prior probability that a variant affects only the first trait. Default: 1e-4.
        p2: That it affects only the second. Default: 1e-4.
        p12: That it affects both. Default: 5e-6.
        prior_weights1: How likely each variant is to affect the first trait, shape (p,). They
            are scaled to a mean of 1 over the common variants. Default: equal.
        prior_weights2: The same for the second.

    >>> coloc(jnp.array([0.0, 12, 1]), jnp.array([1.0, 14, 0])).probabilities.argmax().item()
    4
    """
    first, second = floats(first, second)
    require_shape("first", first, (None,), (None, None))
    require_shape("second", second, (len(first),), (len(first), None))
    priors = jnp.stack([jnp.asarray(prior, first.dtype) for prior in (p1, p2, p12)])
    weights = [
        w if w is None else jnp.asarray(w, first.dtype) for w in (prior_weights1, prior_weights2)
    ]
    for own in weights:
        if own is not None:
            require_shape("The prior weights", own, (len(first),))

    def pair(one: jax.Array, other: jax.Array) -> ColocResult:
        return compare_pair(one, other, in_common(one, other), priors, *weights)

    each = jax.vmap(pair, (None, 1)) if second.ndim == 2 else pair
    found = (jax.vmap(each, (1, None)) if first.ndim == 2 else each)(first, second)
    return dataclasses.replace(found, variant_h4=jnp.moveaxis(found.variant_h4, -1, 0))


@kernel()
def log_abf(bhat: ArrayLike, shat: ArrayLike, prior_sd: ArrayLike) -> jax.Array:
    """Return Wakefield's approximate log Bayes factor of each variant, taken alone.

    Args:
        bhat: The estimated effects.
        shat: Their standard errors.
        prior_sd: The prior standard deviation of a true effect, in the units of `bhat`.
    """
    bhat, shat, prior_sd = floats(bhat, shat, prior_sd)
    evidence = NormalEvidence(bhat / shat, jnp.ones_like(shat))  # on the scale of z
    return log_bayes_factors(evidence.under_normal((prior_sd / shat) ** 2))


def in_common(first: jax.Array, second: jax.Array) -> jax.Array:
    """Mark the variants that two signals both have."""
    return ~jnp.isnan(first) & ~jnp.isnan(second)


def compare_pair(
    first: jax.Array,
    second: jax.Array,
    common: jax.Array,
    priors: jax.Array,
    weights1: jax.Array | None,
    weights2: jax.Array | None,
) -> ColocResult:
    """Compare two signals. If `vmap` leaves `common` alone, each signal is prepared only once."""
    one, other = _signal(first, weights1, common), _signal(second, weights2, common)
    joint = one.lbf + other.lbf
    shift, relative = _relative(joint)
    weighted_shift, weighted = shift, relative
    if weights1 is not None or weights2 is not None:
        weighted_shift, weighted = _relative(joint + one.log_weights + other.log_weights)

    p1, p2, p12 = _log(priors)
    # All are divided by both shifts, so that large Bayes factors cost H3 and H4 no digits.
    evidence = [
        -one.shift - other.shift,
        p1 + _log(one.total) - other.shift,
        p2 + _log(other.total) - one.shift,
        p1 + p2 + _log(one.factors @ _of_others(other.factors, other.total)),
        p12 + _log(weighted.sum()) + (weighted_shift - one.shift - other.shift),
    ]
    unusable = ~((priors > 0) & (priors < 1)).all() | (one.total == 0) | (other.total == 0)
    for weights in (weights1, weights2):
        unusable |= weights is not None and ~((weights >= 0) & (weights < jnp.inf)).all()
    status = first_status(
        (one.infinite | other.infinite, Status.NONFINITE), (unusable, Status.BAD_INPUT)
    )
    shared, per_factor = _argmax(joint), divide(1, relative.sum())
    return ColocResult(
        probabilities=jnp.where(status == Status.OK, jax.nn.softmax(jnp.stack(evidence)), jnp.nan),
        variant_h4=relative * per_factor,
        shared=shared,
        shared_probability=relative[shared] * per_factor,
        lead1=_argmax(one.lbf),
        lead2=_argmax(other.lbf),
        variants=common.sum(),
        overlap1=one.overlap,
        overlap2=other.overlap,
        status=status,
    )


def _signal(lbf: jax.Array, weights: jax.Array | None, common: jax.Array) -> _Signal:
    possible, infinite = jnp.isfinite(lbf), (lbf == jnp.inf).any()
    log_weights: jax.Array | float = 0.0
    if weights is not None:
        possible &= weights > 0
        log_weights = _log(divide(weights * common.sum(), jnp.where(common, weights, 0).sum()))
    lbf = jnp.where(possible, lbf, -jnp.inf)
    weighted = lbf + log_weights
    shift = _shift(jnp.where(common, weighted, -jnp.inf))
    own = jnp.exp(jnp.minimum(weighted - shift, _MOST_OUTSIDE))
    factors = jnp.where(common, own, 0)
    total, inside = factors.sum(), jnp.where(common, lbf, -jnp.inf)
    return _Signal(inside, log_weights, shift, factors, total, divide(total, own.sum()), infinite)


def _of_others(factors: jax.Array, total: jax.Array) -> jax.Array:
    """Sum over all other variants. Taking a dominant one from the total would leave no digits."""
    dominant = factors > total / 2
    return jnp.where(dominant, jnp.where(dominant, 0, factors).sum(), total - factors)


def _relative(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    shift = _shift(logs)
    return shift, jnp.exp(logs - shift)


def _shift(logs: jax.Array) -> jax.Array:
    most = jax.lax.stop_gradient(logs).max()
    return jnp.where(jnp.isfinite(most), most, 0)


def _argmax(logs: jax.Array) -> jax.Array:
    """Two plain reductions are vectorised on a CPU, and so take a third of `argmax`'s time."""
    logs = jax.lax.stop_gradient(logs)
    places = jnp.arange(len(logs), dtype=logs.dtype)
    return jnp.where(logs == logs.max(), places, len(logs) - 1).min().astype(jnp.int32)


def _log(values: jax.Array) -> jax.Array:
    """Give −inf, with a finite derivative, for what is not positive."""
    return jnp.where(values > 0, jnp.log(jnp.where(values > 0, values, 1)), -jnp.inf)
