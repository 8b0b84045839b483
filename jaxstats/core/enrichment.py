"""Learn prior weights, softmax(annotations · θ) in each locus, from the summed ELBO.

With each effect's residual held, the ELBO depends on θ only through Σ log(weights · Bayes
factors). That has the ELBO's gradient and costs no fit, so fits and maximisations alternate.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.models import susie_rss
from jaxstats.core.numerics import divide, floats, result_record, root
from jaxstats.core.status import Status, first_status

MOST_ROUNDS = 30
LEAST_GAIN = 0.01  # of a round, which then moves θ by about a seventh of its standard error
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


def learn_prior(
    z: ArrayLike, R: ArrayLike, n: ArrayLike, annotations: ArrayLike, **options: Any
) -> Enrichment:
    """Learn prior weights from the annotations of many loci. One whose fit fails is left out.

    Args:
        z: Shape (loci, p). NaN pads the shorter loci.
        R: Shape (loci, p, p).
        n: The number of samples: one, or one for each locus.
        annotations: Shape (loci, p, annotations).
        **options: Those of `susie_rss`, apart from `prior_weights` and `null_weight`.
    """
    refuse_own_prior(options)
    z, R, annotations = floats(z, R, annotations)
    chex.assert_shape(annotations, (*z.shape, None))
    features, n = standardise(annotations, ~jnp.isnan(z)), jnp.broadcast_to(n, len(z))
    batch = None if jax.default_backend() == "cpu" else len(z)

    def factors_of(locus: tuple[jax.Array, ...]) -> Any:
        z, R, n, weights = locus
        fit = susie_rss(z, R, n, prior_weights=weights, **options)
        return bayes_factors(fit.lbf_variable, fit.status)

    def one_round(state: Any) -> Any:
        theta, _, _, rounds = state
        factors = jax.lax.map(factors_of, (z, R, n, features.weights(theta)), batch_size=batch)
        return *improve(features, factors, theta), factors, rounds + 1

    theta, gain = jnp.zeros_like(features.scale), jnp.array(jnp.inf, z.dtype)
    shape = jax.eval_shape(factors_of, (z[0], R[0], n[0], z[0])).shape
    theta, gain, factors, rounds = control.while_loop(
        lambda state: (state[1] > LEAST_GAIN) & (state[3] < MOST_ROUNDS),
        one_round,
        (theta, gain, jnp.ones((len(z), *shape), z.dtype), jnp.int32(0)),
    )
    return conclude(features, factors, theta, gain, rounds)


def refuse_own_prior(options: dict[str, Any]) -> None:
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
def improve(features: Features, factors: Any, theta: Any) -> tuple[jax.Array, jax.Array]:
    """Return the best θ for these Bayes factors, shape (loci, L, p), and the ELBO it gains."""
    everything = jnp.ones(len(factors), factors.dtype)
    best = _maximise(features, factors, everything, theta)
    before, after = (_loss(at, features, factors, everything) for at in (theta, best))
    return best, before - after


@kernel()
def conclude(features: Features, factors: Any, theta: Any, gain: Any, rounds: Any) -> Enrichment:
    """Report θ, and give each fold of loci weights from the other folds."""
    fold = jnp.arange(len(factors)) % _FOLDS

    def learn(held_out: jax.Array) -> tuple[jax.Array, jax.Array]:
        used = (fold != held_out).astype(factors.dtype)
        best = _maximise(features, factors, used, theta)
        values, vectors = linalg.eigh(jax.hessian(_loss)(best, features, factors, used))
        values = jnp.maximum(values, 1)  # the prior's own curvature
        return vectors @ _shrink(best @ vectors, values), jnp.sqrt(vectors**2 @ (1 / values))

    shrunk, se = jax.lax.map(learn, jnp.arange(_FOLDS + 1))  # the last holds nothing out
    per_unit = jnp.where(features.scale > 0, 1 / features.scale, jnp.nan)
    status = first_status(
        (~jnp.isfinite(shrunk).all(), Status.NONFINITE), (gain > LEAST_GAIN, Status.NOT_CONVERGED)
    )
    weights = features.weights(shrunk[fold])
    return Enrichment(theta * per_unit, se[-1] * per_unit, weights, jnp.int32(rounds), status)


def _loss(theta: jax.Array, features: Features, factors: jax.Array, used: jax.Array) -> jax.Array:
    """Minus the ELBO of the loci used, up to a constant, with a weak N(0, 1) prior on θ."""
    evidence = (factors * features.weights(theta)[:, None]).sum(2)
    return theta @ theta / 2 - used @ jnp.log(jnp.where(evidence > 0, evidence, 1)).sum(1)


def _maximise(features: Features, factors: jax.Array, used: jax.Array, theta: Any) -> jax.Array:
    import optax

    def loss(theta: jax.Array) -> jax.Array:
        return _loss(theta, features, factors, used)

    solver, evaluate = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        theta, state, _, steps = carry
        value, grad = evaluate(theta, state=state)
        move, state = solver.update(grad, state, theta, value=value, grad=grad, value_fn=loss)
        return theta + move, state, -move @ grad, steps + 1

    first = theta, solver.init(theta), jnp.array(jnp.inf, theta.dtype), 0
    best: jax.Array = control.while_loop(
        lambda carry: (carry[2] > LEAST_GAIN**3) & (carry[3] < _MOST_STEPS), step, first
    )[0]
    return best


def _shrink(theta: jax.Array, curvature: jax.Array) -> jax.Array:
    """Replace the weak prior by the normal one that the data favour, so noise gets no weight."""
    variance = jnp.asarray(_PRIOR_VARIANCES, theta.dtype)[:, None]
    score, inflation = curvature * theta, 1 + variance * (curvature - 1)
    means = variance * score / inflation
    return means[jnp.argmax((means * score - jnp.log(inflation)).sum(1))]
