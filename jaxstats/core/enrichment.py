"""Learn prior weights, softmax(annotations · θ) in each locus, from the summed ELBO.

With each effect's residual held, the ELBO depends on θ only through Σ log(weights · Bayes
factors). That has the ELBO's gradient and costs no fit, so fits and maximisations alternate.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel, with_own_settings
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.association import ZMethod
from jaxstats.core.ibss.models import susie_rss
from jaxstats.core.ibss.options import FitKeywords, SusieOptions
from jaxstats.core.numerics import divide, floats, require_shape, result_record, root
from jaxstats.core.status import Status, first_status

_MOST_ROUNDS = 30
_LEAST_GAIN = 0.01  # of a round, which then moves θ by about a seventh of its standard error
_NEGLIGIBLE = _LEAST_GAIN**3  # of one step in θ
_FOLDS = 10
_MOST_STEPS = 200
_PRIOR_VARIANCES = np.r_[0, np.geomspace(1e-4, 1, 25)]  # of θ, per sd of an annotation


@result_record
class Enrichment:
    """What the annotations say about where effects lie."""

    log_enrichment: jax.Array  # (annotations,) per unit; NaN for one that never varies in a locus
    se: jax.Array  # (annotations,)
    weights: jax.Array  # (loci, p) each row sums to 1, and is learnt from other loci only
    niter: jax.Array  # () rounds of fits
    status: jax.Array  # () a Status


class Features(NamedTuple):
    """Annotations, centred in each locus and scaled to unit variance over all."""

    values: jax.Array  # (loci, p, annotations)
    present: jax.Array  # (loci, p)
    scale: jax.Array  # (annotations,) 0 for one that never varies

    def weights(self, theta: jax.Array) -> jax.Array:
        """Return the prior weights, for one θ or one for each locus."""
        logits = (self.values @ theta[..., None])[..., 0]
        return jax.nn.softmax(logits, where=self.present)


_weights = kernel()(Features.weights)


class RssKeywords(FitKeywords, total=False):
    """The options that `learn_prior` hands to each fit."""

    z_method: ZMethod
    check_ld: bool
    panel_size: Any
    var_y: Any
    prior_variance: Any


@explained_by(SusieOptions, susie_rss, keywords=RssKeywords)
def learn_prior(
    z: ArrayLike, R: ArrayLike, n: ArrayLike, annotations: ArrayLike, **options: Unpack[RssKeywords]
) -> Enrichment:
    """Learn prior weights from the annotations of many loci. One whose fit fails is left out.

    Args:
        z: Shape (loci, p). NaN pads the shorter loci.
        R: Shape (loci, p, p).
        n: The number of samples: one, or one for each locus.
        annotations: Shape (loci, p, annotations).
    """
    refuse_own_prior(options)
    return _learn_prior(z, R, n, annotations, options)


@with_own_settings
def _learn_prior(z: Any, R: Any, n: Any, annotations: Any, options: RssKeywords) -> Enrichment:
    z, R, annotations = floats(z, R, annotations)
    require_shape("annotations", annotations, (*z.shape, None))
    z, R, n, annotations = control.vary_together((z, R, jnp.broadcast_to(n, len(z)), annotations))
    batch = None if jax.default_backend() == "cpu" else len(z)

    def factors_of(locus: tuple[jax.Array, ...]) -> Any:
        z, R, n, weights = locus
        fit = susie_rss(z, R, n, prior_weights=weights, **options)
        return bayes_factors(fit.lbf_variable, fit.status)

    def factors_at(weights: jax.Array, _: Any) -> Any:
        return jax.lax.map(factors_of, (z, R, n, weights), batch_size=batch)

    blank = jnp.ones((len(z), *jax.eval_shape(factors_of, (z[0], R[0], n[0], z[0])).shape), z.dtype)
    return alternate(standardise(annotations, ~jnp.isnan(z)), factors_at, blank, control.while_loop)


def alternate(
    features: Features, factors_at: Callable[[Any, Any], Any], blank: Any, repeat: Any
) -> Enrichment:
    """Fit the loci and improve θ in turn, until a round gains little.

    Args:
        features: The annotations.
        factors_at: Fits all loci with some weights, in a round counted from 0.
        blank: Stands in for its Bayes factors until the first round.
        repeat: A while loop: JAX's, or Python's where the fits cannot be traced.
    """

    def one_round(state: Any) -> Any:
        theta, _, _, rounds = state
        factors = factors_at(_weights(features, theta), rounds)
        return *_improve(features, factors, theta), factors, rounds + 1

    dtype = features.scale.dtype
    theta, gain, factors, rounds = repeat(
        lambda state: (state[1] > _LEAST_GAIN) & (state[3] < _MOST_ROUNDS),
        one_round,
        (np.zeros(features.scale.shape, dtype), np.array(np.inf, dtype), blank, np.int32(0)),
    )
    return _conclude(features, factors, theta, gain, rounds)


def refuse_own_prior(options: Mapping[str, Any]) -> None:
    """Refuse the options that would compete with the learnt weights."""
    if given := {"prior_weights", "null_weight"} & set(options):
        raise TypeError(f"learn_prior sets the prior itself. Leave out {given.pop()}.")


@kernel()
def standardise(annotations: Any, present: Any) -> Features:
    """Centre and scale the annotations of the variables present."""
    inside = present[..., None]
    annotations = jnp.where(inside, annotations, 0)
    first = jnp.take_along_axis(annotations, inside.argmax(1, keepdims=True), 1)
    shifted = inside * (annotations - first)  # exactly 0 where an annotation is constant
    centered = inside * (shifted - divide(shifted.sum(1), inside.sum(1))[:, None])
    variance = (centered**2).sum((0, 1)) / present.sum()
    scale = (variance > 0) * root(variance, variance > 0)
    return Features(divide(centered, scale), present, scale)


def bayes_factors(lbf_variable: Any, status: Any) -> Any:
    """Scale each effect's Bayes factors to a largest of 1. Those of a failed fit say nothing."""
    xp = lbf_variable.__array_namespace__()
    relative = xp.exp(lbf_variable - lbf_variable.max(1, keepdims=True))
    return xp.where(status <= Status.NOT_CONVERGED, relative, 1)


@kernel()
def _improve(features: Features, factors: Any, theta: Any) -> tuple[jax.Array, jax.Array]:
    """Return the best θ for these Bayes factors, shape (loci, L, p), and the ELBO it gains."""
    everything = jnp.ones(len(factors), factors.dtype)
    best = _maximise(features, factors, everything, theta)
    before, after = (_loss(at, features, factors, everything) for at in (theta, best))
    return best, before - after


@kernel()
def _conclude(features: Features, factors: Any, theta: Any, gain: Any, rounds: Any) -> Enrichment:
    """Report θ, and give each fold of loci weights from the other folds."""
    fold = jnp.arange(len(factors)) % _FOLDS

    def curvature_of(locus: tuple[jax.Array, ...]) -> Any:
        values, present, own = (each[None] for each in locus)
        return jax.hessian(_misfit)(theta, Features(values, present, features.scale), own)[0]

    # The folds' θ are close, so they share the curvature of each locus.
    curvatures = jax.lax.map(curvature_of, (features.values, features.present, factors))

    def learn(held_out: jax.Array) -> tuple[jax.Array, jax.Array]:
        used = (fold != held_out).astype(factors.dtype)
        best = _maximise(features, factors, used, theta)
        values, vectors = linalg.eigh(jnp.tensordot(used, curvatures, 1))
        values = 1 + jnp.maximum(values, 0)  # with the prior's own curvature
        return vectors @ _shrink(best @ vectors, values), jnp.sqrt(vectors**2 @ (1 / values))

    shrunk, se = jax.lax.map(learn, jnp.arange(_FOLDS + 1))  # the last holds nothing out
    per_unit = jnp.where(features.scale > 0, 1 / features.scale, jnp.nan)
    status = first_status(
        (~jnp.isfinite(shrunk).all(), Status.NONFINITE), (gain > _LEAST_GAIN, Status.NOT_CONVERGED)
    )
    weights = features.weights(shrunk[fold])
    return Enrichment(theta * per_unit, se[-1] * per_unit, weights, jnp.int32(rounds), status)


def _loss(theta: jax.Array, features: Features, factors: jax.Array, used: jax.Array) -> jax.Array:
    """Minus the ELBO of the loci used, up to a constant, with a weak N(0, 1) prior on θ."""
    return theta @ theta / 2 + used @ _misfit(theta, features, factors)


def _misfit(theta: jax.Array, features: Features, factors: jax.Array) -> jax.Array:
    evidence = (factors @ features.weights(theta)[..., None])[..., 0]
    return -jnp.log(jnp.where(evidence > 0, evidence, 1)).sum(1)


def _maximise(features: Features, factors: jax.Array, used: jax.Array, theta: Any) -> jax.Array:
    """L-BFGS, halving each step until it gains. Optax's line searches fail under `shard_map`."""
    import optax

    def loss(theta: jax.Array) -> jax.Array:
        return _loss(theta, features, factors, used)

    solver = optax.scale_by_lbfgs()

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        theta, state, _, steps = carry
        value, grad = jax.value_and_grad(loss)(theta)
        move, state = solver.update(grad, state, theta)
        move *= jnp.sign(move @ grad)  # where the loss is concave, it can point uphill

        def overshoots(move: jax.Array) -> jax.Array:
            gains = loss(theta - move) < value - 1e-4 * move @ grad
            return jnp.logical_and(move @ grad > _NEGLIGIBLE, ~gains)

        move = control.while_loop(overshoots, lambda move: move / 2, move)
        return theta - move, state, move @ grad, steps + 1

    first = theta, solver.init(theta), jnp.array(jnp.inf, theta.dtype), jnp.int32(0)
    best: jax.Array = control.while_loop(
        lambda carry: (carry[2] > _NEGLIGIBLE) & (carry[3] < _MOST_STEPS), step, first
    )[0]
    return best


def _shrink(theta: jax.Array, curvature: jax.Array) -> jax.Array:
    """Replace the weak prior by the normal one that the data favour, so noise gets no weight."""
    variance = jnp.asarray(_PRIOR_VARIANCES, theta.dtype)[:, None]
    score, inflation = curvature * theta, 1 + variance * (curvature - 1)
    means = variance * score / inflation
    return means[jnp.argmax((means * score - jnp.log(inflation)).sum(1))]
