"""Derivatives of what an iteration converged to, in place of those of its steps.

Each rule is written with functions that have these rules, so it holds to any order.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxstats.core.compiling import with_own_settings
from jaxstats.core.control import vary_together
from jaxstats.core.krylov import solve_linear

Push = Callable[[Callable[[Any], Any]], Any]


def with_rule[T](rule: Callable[[T, Any, Push], T], value: T, inputs: Any, held: Any = None) -> T:
    """Return `value`, with the tangent `rule(value, (inputs, held), push)`.

    `push(f)` is the tangent of `f(inputs)`. The tangent of `held` is ignored, but a
    higher derivative follows it. Nothing is computed unless a derivative is taken.
    """

    @jax.custom_jvp
    def attached(value: T, inputs: Any, held: Any) -> T:
        return value

    @functools.partial(attached.defjvp, symbolic_zeros=True)
    @with_own_settings
    def _(primals: Any, tangents: Any) -> tuple[T, T]:
        value = attached(*primals)
        return value, rule(value, primals[1:], lambda f: _push(f, primals[1], tangents[1]))

    return attached(jax.lax.stop_gradient(value), inputs, held)


def differentiate_as[T](
    formula: Callable[[Any, Any], T], value: T, inputs: Any, held: Any = None
) -> T:
    """Return `value`, with the derivative of `formula(inputs, held)` in `inputs`."""
    return with_rule(
        lambda _, given, push: push(lambda x: formula(x, given[1])), value, inputs, held
    )


def fixed_point[T](
    step: Callable[[T, Any], T], solution: T, inputs: Any, units: T, tolerance: ArrayLike
) -> T:
    """Return `solution`, with the derivative of the x for which x = step(x, inputs).

    `units` gives each entry's natural size. A solve that misses `tolerance` gives NaN.
    """

    def rule(x: T, given: Any, push: Push) -> T:
        x, (inputs, (units, tolerance)) = vary_together((x, given))
        jacobian = jax.linearize(lambda x: step(x, inputs), x)[1]

        def scaled(tree: T) -> T:
            return cast(T, jax.tree.map(jnp.divide, tree, units))

        def unscaled(tree: T) -> T:
            return cast(T, jax.tree.map(jnp.multiply, tree, units))

        # JAX transposes the solve only if every leaf depends on the tangent. Joined, all do.
        joined, unravel = ravel_pytree(scaled(push(lambda inputs: step(x, inputs))))
        solve = with_own_settings(functools.partial(solve_linear, tolerance=tolerance))
        tangent = jax.lax.custom_linear_solve(
            lambda v: jax.tree.map(jnp.subtract, v, scaled(jacobian(unscaled(v)))),
            unravel(joined),
            solve,
            solve,
        )
        return unscaled(tangent)

    return with_rule(rule, solution, inputs, jax.lax.stop_gradient((units, tolerance)))


def along_moving[T](
    function: Callable[[Any], T], inputs: Any, tangents: Any
) -> tuple[Callable[[list[Any]], T], list[Any], list[Any]]:
    """Restrict a function to the leaves that move, so that a fixed matrix costs nothing.

    Returns that function, those leaves and their tangents.
    """
    leaves, structure = jax.tree.flatten(inputs)
    moving = {
        i: tangent
        for i, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    def of_moving(moved: list[Any]) -> T:
        merged = dict(enumerate(leaves)) | dict(zip(moving, moved, strict=True))
        return function(jax.tree.unflatten(structure, merged.values()))

    return of_moving, [leaves[i] for i in moving], list(moving.values())


def _push(function: Callable[[Any], Any], inputs: Any, tangents: Any) -> Any:
    of_moving, moving, directions = along_moving(function, inputs, tangents)
    return jax.jvp(of_moving, [moving], [directions])[1]
