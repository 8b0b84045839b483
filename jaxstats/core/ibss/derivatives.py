"""Give a converged state the derivatives of the equations that it satisfies."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.coupling import others_times
from jaxstats.core.ibss.loop import State, start
from jaxstats.core.ibss.noise import Variances, effect_noise, nig_freedom, noise_bounds, whiten
from jaxstats.core.ibss.objective import assess, expected_squares, measure
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, SingleEffect, single_effect, total
from jaxstats.core.implicit import differentiate_as, fixed_point
from jaxstats.core.numerics import divide

_Inputs = tuple[Problem, Prior, SusieOptions]


class _Point(NamedTuple):
    """The unknowns. Null effects are held at zero."""

    xtr: jax.Array  # (L, p)
    ratio: jax.Array  # (L,)
    noise: jax.Array  # (L,)
    variances: Variances


class _Sweep(NamedTuple):
    """All effects updated at once, which has the same fixed points as one at a time."""

    point: _Point
    elbo: jax.Array


def with_derivatives(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> State:
    """Return `state`, differentiable in the other arguments."""
    inputs, effects = (problem, prior, options), state.effects
    found = _Point(effects.xtr, effects.ratio, effects.noise, state.used)
    units = jax.tree.map(lambda size: jnp.where(size > 0, size, 1), _sizes(problem, found))
    point = fixed_point(lambda *at: _sweep(*at).point, found, inputs, units, _tolerance(options))

    V, following = differentiate_as(
        lambda at, _: (at.ratio * (1 if options.nig else at.noise), at.variances),
        (effects.V, state.variances),
        point,
    )
    if options.nig or options.infinitesimal:
        elbo = differentiate_as(lambda both, _: _sweep(*both).elbo, state.elbo, (point, inputs))
    else:  # the point maximises the ELBO, so to first order its own movement does not count
        elbo = differentiate_as(lambda given, at: _sweep(at, given).elbo, state.elbo, inputs, point)
    effects = effects._replace(xtr=point.xtr, ratio=point.ratio, noise=point.noise, V=V)
    return state._replace(effects=effects, used=point.variances, variances=following, elbo=elbo)


def _tolerance(options: SusieOptions) -> jax.Array:
    return jnp.minimum(jax.lax.stop_gradient(options.tol), 1e-4)


def _sizes(problem: Problem, point: _Point) -> _Point:
    """Measure X'r in z-scores, and variances relative to themselves."""
    per_z = jnp.sqrt(problem.d * point.noise[:, None])
    return point._replace(xtr=jnp.broadcast_to(per_z, point.xtr.shape))


def _pin(point: _Point, problem: Problem, options: SusieOptions) -> _Point:
    """Put formulas in the place of the variances that the fit does not choose freely."""
    first = start(problem, options)
    variances = first.variances
    if options.estimate_residual_variance and not options.nig:
        (sigma2, tau2), (lower, upper) = point.variances, noise_bounds(problem, options)
        sigma2 = jnp.where(sigma2 <= lower, lower, jnp.where(sigma2 >= upper, upper, sigma2))
        variances = Variances(sigma2, tau2)
    noise = point.noise if options.nig else jnp.full_like(point.noise, variances.sigma2)
    ratio = point.ratio
    if options.prior_method in ("fixed", "simple"):
        given = first.effects.V / (1 if options.nig else noise)
        ratio = jax.lax.stop_gradient(ratio / given) * given
    return _Point(point.xtr, (point.ratio > 0) * ratio, noise, variances)


def _sweep(point: _Point, inputs: _Inputs) -> _Sweep:
    problem, prior, options = inputs
    xtr, ratio, noise, variances = _pin(point, problem, options)
    white, log_determinant = whiten(problem, variances)
    active, freedom = ratio > 0, nig_freedom(problem, options)

    def fit(ratio: jax.Array) -> SingleEffect:
        each = functools.partial(single_effect, white, prior, freedom=freedom)
        return jax.vmap(each)(xtr, ratio, noise)

    posterior, following_ratio = fit(ratio), ratio
    if options.prior_method in ("optim", "EM"):
        # Both methods end where EM stands still. A Newton step conditions that equation well.
        slope = jax.jvp(lambda t: fit(t).em_ratio - t, [ratio], [jnp.ones_like(ratio)])[1]
        following_ratio -= divide(posterior.em_ratio - ratio, jax.lax.stop_gradient(slope))
    b = posterior.alpha * posterior.mu
    others = others_times(white.gram, b, _tolerance(options))
    # Measured against no fit at all, the sum of squares needs only these cross terms of G.
    terms = jax.vmap(lambda *each: measure(white, prior, options, *each))(
        posterior, xtr, ratio, noise, b, -others, active
    )
    erss = expected_squares(white, total(b), white.xty, terms)
    following, elbo = assess(problem, options, variances, log_determinant, erss, b, terms)
    following_noise = jax.vmap(lambda *each: effect_noise(white, options, variances.sigma2, *each))(
        total(b) - b, white.xty - others
    )
    following_xtr = active[:, None] * (white.xty - others)
    return _Sweep(_Point(following_xtr, active * following_ratio, following_noise, following), elbo)
