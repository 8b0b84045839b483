"""The projector onto a matrix's upper eigenvalues, differentiable where eigenvalues repeat."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.implicit import Push, with_rule


def upper_projector(matrix: jax.Array, share: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the projector onto eigenvalues above a `share` of the largest, and that largest.

    The eigenvectors have no derivative at a repeated value, but the matrix sign S of
    M = matrix − cut does: |M|·dS + dS·|M| = dM − S·dM·S, where |M| = S·M.
    """
    values, vectors = linalg.eigh(jax.lax.stop_gradient(matrix))
    upper, identity = values > share * values[-1], jnp.eye(len(matrix), dtype=matrix.dtype)
    # Any cut in the gap gives the same sign. Its middle conditions the equation best.
    below = jnp.where(upper.all(), -values[-1], jnp.where(upper, -jnp.inf, values).max())
    cut = (below + jnp.where(upper, values, jnp.inf).min()) / 2
    sign = (vectors * jnp.where(upper, 1, -1)) @ vectors.T
    sign = with_rule(_sign_rule, sign, matrix - cut * identity, (jnp.abs(values - cut), vectors))
    return (identity + sign) / 2, vectors[:, -1] @ matrix @ vectors[:, -1]


def _sign_rule(sign: jax.Array, given: Any, push: Push) -> jax.Array:
    matrix, (distances, vectors) = given
    change, absolute = push(lambda matrix: matrix), sign @ matrix

    def solve(_: Any, target: jax.Array) -> Any:
        rotated = vectors.T @ target @ vectors / (distances + distances[:, None])
        return vectors @ rotated @ vectors.T

    tangent: jax.Array = jax.lax.custom_linear_solve(
        lambda x: absolute @ x + x @ absolute, change - sign @ change @ sign, solve, symmetric=True
    )
    return tangent
