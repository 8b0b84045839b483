"""Iterative Bayesian stepwise selection: refit one effect at a time. It knows no model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import control
from jaxstats.core.ibss.effect import inclusion, is_null, of_others, total, update_effect
from jaxstats.core.ibss.protocols import Assessment, Evidence, Model
from jaxstats.core.status import Status, first_status

# Beyond this many variables, reading only the rows of G that matter beats a full product.
SPARSE_FROM = 256
# A coefficient waits until it has moved the z-scores by this share of `tol`. The lag never
# accumulates, and as each update is an optimum it changes the ELBO only to second order.
_LAG = 0.01
# The ELBO is flat at its maximum: a gain of 1e-12 leaves the estimates right to about 1e-6. A
# tolerance that small asks for more, so sweeps that remain go on to a far smaller gain.
_POLISH_BELOW, _POLISH_TO = 1e-10, 1e-19
# Without a rising ELBO, a marginal effect can come and go for ever. From then on none returns.
_SETTLED_AFTER = 50


class Effect(NamedTuple):
    """What the loop keeps of an effect. The first two fields fix its posterior."""

    evidence: Evidence  # that it was last fitted to
    used: jax.Array  # V in that fit
    V: jax.Array  # for the next
    b: jax.Array  # posterior mean
    fitted: jax.Array  # G·b, kept so that an update costs one product and the ELBO none
    alpha: jax.Array | None  # only where convergence is judged on it


class State(NamedTuple):
    """The loop's state after a sweep."""

    effects: Effect  # stacked, L first
    used: Any  # the likelihood's parameters in that sweep
    parameters: Any  # for the next
    elbo: jax.Array
    niter: jax.Array
    status: jax.Array
    finished: jax.Array
    elbo_rose: jax.Array


def start(model: Model, L: int, shape: tuple[int, ...], watch_alpha: bool) -> State:
    """Return the state before the first sweep: L effects whose means, of this shape, are 0."""
    parameters, V, weights = model.likelihood.start(), model.prior.start(), model.places.weights
    likelihood, b = model.likelihood.given(parameters), jnp.zeros(shape, weights.dtype)
    fitted = jax.eval_shape(lambda: likelihood.gram.times(b))
    evidence = jax.eval_shape(lambda: likelihood.evidence(b, jnp.zeros(fitted.shape, b.dtype)))
    alpha = weights if watch_alpha or model.likelihood.watches_alpha else None
    effect = Effect(evidence, V, V, b, fitted, alpha)
    effects = jax.tree.map(lambda x: jnp.zeros((L, *x.shape), x.dtype), effect)
    return State(
        effects=effects._replace(
            evidence=jax.tree.map(jnp.ones_like, effects.evidence), V=effects.V + V
        ),
        used=parameters,
        parameters=parameters,
        elbo=jnp.array(-jnp.inf, weights.dtype),
        niter=jnp.int32(0),
        status=jnp.int32(Status.NOT_CONVERGED),
        finished=jnp.array(False),
        elbo_rose=jnp.array(True),
    )


def run(model: Model, state: State, tol: ArrayLike, max_iter: ArrayLike) -> State:
    """Sweep until the fit converges, fails, or reaches `max_iter`."""
    return control.while_loop(
        lambda state: ~state.finished & (state.niter < max_iter),
        lambda state: _sweep(model, state, tol),
        state,
    )


class _Running(NamedTuple):
    b: jax.Array  # summed over effects
    fitted: jax.Array
    exhausted: jax.Array  # whether the last effect was null and stayed so


_Refitted = tuple[Effect, Any, jax.Array]  # with its share, and about what the ELBO gained


def _sweep(model: Model, state: State, tol: ArrayLike) -> State:
    likelihood, old = model.likelihood.given(state.parameters), state.effects
    model = model._replace(likelihood=likelihood)
    if likelihood.gram_moves:
        old = old._replace(fitted=jax.vmap(likelihood.gram.times)(old.b))

    settled = ~state.elbo_rose & (state.niter >= _SETTLED_AFTER)

    def step(running: _Running, effect: Effect) -> tuple[_Running, _Refitted]:
        others, fitted = running.b - effect.b, running.fitted - effect.fitted
        absent = is_null(effect.used)
        done = _refit(model, effect, others, fitted, (running.exhausted | settled) & absent, tol)
        new = done[0]
        return _Running(others + new.b, fitted + new.fitted, absent & is_null(new.V)), done

    first = _Running(total(old.b), total(old.fitted), jnp.array(False))
    effects, shares, gains = control.scan(step, first, old, unroll=len(old.V) <= 2)[1]
    found = likelihood.assess(effects.b, of_others(effects.fitted), shares)
    converged, polished = _has_converged(state, effects, found, gains.sum(), tol)
    status = first_status(
        (found.diverged, Status.DIVERGED),
        (~jnp.isfinite(found.elbo), Status.NONFINITE),
        (~converged, Status.NOT_CONVERGED),
    )
    finished = (status > Status.NOT_CONVERGED) | converged & polished
    return State(
        effects,
        state.parameters,
        found.parameters,
        found.elbo,
        state.niter + 1,
        status,
        finished,
        found.elbo_rose,
    )


def _refit(
    model: Model,
    old: Effect,
    others: jax.Array,
    others_fitted: jax.Array,
    exhausted: jax.Array,
    tol: ArrayLike,
) -> _Refitted:
    """`exhausted` says that there is no use in looking for this effect."""
    likelihood, prior, places = model
    sparse = len(places.weights) > SPARSE_FROM
    skip = control.shortcut if sparse else control.cond  # small fits come in very wide batches

    def look() -> tuple[Evidence, jax.Array]:
        evidence = likelihood.evidence(others, others_fitted)
        return evidence, prior.before(evidence, places, old.V)

    unchanged = old.evidence, jnp.zeros_like(old.V)
    evidence, V = skip(exhausted, lambda: unchanged, look) if prior.prunes else look()

    def lagging(b: jax.Array) -> jax.Array:
        lag = jnp.asarray(_LAG * jnp.minimum(tol, 1e-3), b.dtype)
        slight = jnp.abs(b - old.b) * jnp.sqrt(evidence.precision) <= lag
        return jnp.where(slight, old.b, b) if sparse else b

    def fit() -> _Refitted:
        new = update_effect(model, evidence, V, lagging)
        step = new.b - old.b
        if sparse:
            fitted = new.kept * (old.fitted + likelihood.gram.times(new.kept * step, sparse=True))
        else:
            fitted = likelihood.gram.times(new.b)
        gain = jnp.abs((step * (evidence.score - old.evidence.score)).sum()) / 2
        alpha = None if old.alpha is None else new.alpha
        return Effect(evidence, new.used, new.V, new.b, fitted, alpha), new.share, gain

    def null() -> _Refitted:
        effect = jax.tree.map(jnp.zeros_like, old)._replace(evidence=evidence)
        return effect, likelihood.no_share(), jnp.zeros((), old.b.dtype)

    return skip(is_null(V), null, fit) if prior.prunes else fit()


def _has_converged(
    state: State, effects: Effect, found: Assessment, gain: jax.Array, tol: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Say whether the sweep changed less than `tol`, and whether more would still be of use."""
    old, polished = state.effects, jnp.array(True)
    if effects.alpha is None or old.alpha is None:
        # Where the ELBO need not rise, or rounding swamps its change, take the size of the steps.
        rounding, estimate = jnp.finfo(gain.dtype).eps * found.size, gain + found.gain
        reliable = found.elbo_rose & (10 * rounding < tol)
        change = jnp.abs(jnp.where(reliable, found.elbo - state.elbo, estimate))
        polished = jnp.greater_equal(tol, _POLISH_BELOW) | (estimate < _POLISH_TO)
    else:
        moved = inclusion(effects.alpha) - inclusion(old.alpha)
        change = jnp.maximum(jnp.abs(moved).max(), jnp.abs(effects.alpha - old.alpha).max())
    return (change < tol) & (state.niter > 0), polished
