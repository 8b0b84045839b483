"""The nearest positive definite matrix, by Higham's (2002) alternating projections."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import linalg
from jaxstats.core.numerics import floats, kernel, record
from jaxstats.core.status import Status, first_status


@record
class Projection:
    """A positive definite matrix and how it was reached."""

    matrix: jax.Array  # (p, p)
    max_change: jax.Array  # () largest absolute change of an entry
    niter: jax.Array  # ()
    converged: jax.Array  # ()
    status: jax.Array  # () a Status


class _State(NamedTuple):
    matrix: jax.Array
    correction: jax.Array  # Dykstra's, without which the limit is not the nearest matrix
    change: jax.Array
    niter: jax.Array
    positive: jax.Array


@kernel("corr", "keep_diag")
def nearest_pd(
    A: ArrayLike,
    corr: bool = False,
    keep_diag: bool = False,
    *,
    eig_tol: ArrayLike = 1e-6,
    conv_tol: ArrayLike = 1e-7,
    posd_tol: ArrayLike = 1e-8,
    max_iter: ArrayLike = 100,
) -> Projection:
    """Project a square matrix onto the positive definite ones, as R's `Matrix::nearPD`.

    Args:
        A: Shape (p, p). An asymmetric matrix is averaged with its transpose.
        corr: Give the result a unit diagonal.
        keep_diag: Keep the diagonal of `A`. `corr` takes precedence.
        eig_tol: Eigenvalues below this share of the largest count as zero.
        conv_tol: Stop when the relative change, in the infinity norm, is this small.
        posd_tol: The result's eigenvalues are at least about this share of the largest.
        max_iter: The most projections to make.
    """
    (given,) = floats(A)
    chex.assert_shape(given, (len(given), len(given)))
    rounding = 16 * jnp.finfo(given.dtype).eps  # float32 cannot resolve the defaults
    conv_tol, posd_tol = jnp.maximum(conv_tol, rounding), jnp.maximum(posd_tol, rounding)

    def fix_diagonal(matrix: jax.Array) -> jax.Array:
        if not (corr or keep_diag):
            return matrix
        return jnp.fill_diagonal(matrix, 1 if corr else jnp.diag(given), inplace=False)

    def project(state: _State) -> _State:
        corrected = state.matrix - state.correction
        values, vectors = linalg.eigh(corrected)
        kept = jnp.where(values > eig_tol * values[-1], values, 0)
        semidefinite = (vectors * kept) @ vectors.T
        matrix = fix_diagonal(semidefinite)
        change, size = (jnp.linalg.norm(m, jnp.inf) for m in (matrix - state.matrix, state.matrix))
        return _State(
            matrix, semidefinite - corrected, change / size, state.niter + 1, values[-1] > 0
        )

    end = jax.lax.while_loop(
        lambda state: (state.change > conv_tol) & (state.niter < max_iter) & state.positive,
        project,
        _State(
            (given + given.T) / 2,
            jnp.zeros_like(given),
            jnp.array(jnp.inf, given.dtype),
            jnp.int32(0),
            jnp.array(True),
        ),
    )
    matrix = fix_diagonal(_lift_spectrum(end.matrix, posd_tol))
    matrix = (matrix + matrix.T) / 2
    converged = end.change <= conv_tol
    status = first_status(
        (~jnp.isfinite(given).all(), Status.NONFINITE),
        (~end.positive, Status.NO_POSITIVE_EIGENVALUE),
        (~converged, Status.NOT_CONVERGED),
    )
    return Projection(matrix, jnp.abs(matrix - given).max(), end.niter, converged, status)


def _lift_spectrum(matrix: jax.Array, share: jax.Array) -> jax.Array:
    """Raise the smallest eigenvalues to a share of the largest, keeping the diagonal."""
    values, vectors = linalg.eigh(matrix)
    floor = share.astype(matrix.dtype) * jnp.abs(values[-1])
    lifted = (vectors * jnp.maximum(values, floor)) @ vectors.T
    scale = jnp.sqrt(jnp.maximum(floor, jnp.diag(matrix)) / jnp.diag(lifted))
    return jnp.where(values[0] < floor, scale[:, None] * lifted * scale, matrix)
