"""Check derivatives against central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def direction_like(rng, arguments):
    """Draw a direction in which each argument moves in proportion to its size."""
    return jax.tree.map(lambda x: rng.normal(size=np.shape(x)) * np.abs(x).mean(), arguments)


def difference(function, arguments, direction, step=1e-5):
    moved = (jax.tree.map(lambda x, v, h=h: x + h * v, arguments, direction) for h in (step, -step))
    return jax.tree.map(lambda ahead, behind: (ahead - behind) / (2 * step), *map(function, moved))


def assert_close(found, expected, tolerance=1e-5):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max() + 1e-9, equal_nan=False
        )


def check_first_order(function, points, rng, step=1e-5):
    """Check jvp for each output, and the gradient of a random mixture of them, at each point."""

    @jax.jit
    def both(arguments, direction, mixture):
        value, push = jax.linearize(function, arguments)
        return value, push(direction), jax.linear_transpose(push, arguments)(mixture)[0]

    for arguments in points:
        direction = direction_like(rng, arguments)
        shapes = jax.eval_shape(function, arguments)
        mixture = jax.tree.map(lambda out: rng.normal(size=out.shape), shapes)
        _, tangent, gradient = both(arguments, direction, mixture)
        given = direction, mixture
        expected = difference(lambda x, given=given: both(x, *given)[0], arguments, direction, step)
        assert_close(tangent, expected)
        assert inner(gradient, direction) == pytest.approx(inner(mixture, expected), rel=1e-5)


def check_second_order(loss, points, rng):
    """Check Hessian-vector products against differences of the gradient."""
    both = jax.jit(lambda x, direction: jax.jvp(jax.grad(loss), [x], [direction]))
    for arguments in points:
        direction = direction_like(rng, arguments)
        expected = difference(lambda x, v=direction: both(x, v)[0], arguments, direction)
        assert_close(both(arguments, direction)[1], expected, 1e-4)


def inner(first, second):
    return float(sum(jax.tree.leaves(jax.tree.map(jnp.vdot, first, second))))
