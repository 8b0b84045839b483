"""The nearest positive definite matrix, by Higham's (2002) alternating projections."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import anderson, control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.failed_fits import guard_derivatives
from jaxstats.core.implicit import differentiate_as, fixed_point
from jaxstats.core.numerics import floats, greatest, require_shape, result_record
from jaxstats.core.spectral_split import upper_projector
from jaxstats.core.status import Status, first_status

# Up to this size the steps are R's own, so that the results agree to rounding. Beyond it they are
# accelerated, and reach the same limit with half as many decompositions or fewer.
_PLAIN_UP_TO = 64


@result_record
class Projection:
    """A positive definite matrix and how it was reached."""

    matrix: jax.Array  # (p, p)
    max_change: jax.Array  # () largest absolute change of an entry
    niter: jax.Array  # ()
    converged: jax.Array  # ()
    status: jax.Array  # () a Status


class _Found(NamedTuple):
    matrix: jax.Array
    shift: jax.Array  # (p,) the limit is the positive part of A + diag(shift)
    change: jax.Array
    niter: jax.Array
    positive: jax.Array


class _State(NamedTuple):
    matrix: jax.Array
    correction: jax.Array  # Dykstra's, without which the limit is not the nearest matrix
    change: jax.Array
    niter: jax.Array
    positive: jax.Array


class _Search(NamedTuple):
    shifts: anderson.Anderson
    values: jax.Array  # of the last shifted matrix
    vectors: jax.Array
    change: jax.Array
    niter: jax.Array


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
        eig_tol: Eigenvalues below this share of the largest count as zero. Default: 1e-6.
        conv_tol: Stop when the relative change, in the infinity norm, is this small.
            Beyond 64 rows, that is the change that restores the diagonal. Default: 1e-7.
        posd_tol: The result's eigenvalues are at least about this share of the largest.
            Default: 1e-8.
        max_iter: The most projections to make. Default: 100.
    """
    (given,) = floats(A)
    require_shape("The matrix", given, (len(given), len(given)))
    project = functools.partial(_project, corr, keep_diag)
    return guard_derivatives(project, given, eig_tol, conv_tol, posd_tol, max_iter)


def _project(
    corr: bool,
    keep_diag: bool,
    given: jax.Array,
    eig_tol: ArrayLike,
    conv_tol: ArrayLike,
    posd_tol: ArrayLike,
    max_iter: ArrayLike,
) -> Projection:
    rounding = 16 * jnp.finfo(given.dtype).eps  # float32 cannot resolve the defaults
    conv_tol, posd_tol = jnp.maximum(conv_tol, rounding), jnp.maximum(posd_tol, rounding)

    symmetric = (given + given.T) / 2
    diagonal = jnp.ones_like(given[0]) if corr else jnp.diag(given) if keep_diag else None
    constants: Any = jax.lax.stop_gradient(
        (symmetric, diagonal, eig_tol, conv_tol, posd_tol, max_iter)
    )
    end = (_alternate if len(given) <= _PLAIN_UP_TO else _accelerate)(*constants)
    converged = end.change <= conv_tol
    status = first_status(
        (~jnp.isfinite(given).all(), Status.NONFINITE),
        (~end.positive, Status.NO_POSITIVE_EIGENVALUE),
        (~converged, Status.NOT_CONVERGED),
    )
    limits: Any = jax.lax.stop_gradient((eig_tol, jnp.minimum(conv_tol, 1e-4)))
    matrix = (end.matrix + end.matrix.T) / 2
    matrix = _with_derivative(matrix, end.shift, (symmetric, diagonal, posd_tol), *limits)
    return Projection(
        matrix, greatest(jnp.abs(matrix - given).ravel()), end.niter, converged, status
    )


def _alternate(
    given: jax.Array,
    diagonal: jax.Array | None,
    eig_tol: jax.Array,
    conv_tol: jax.Array,
    posd_tol: jax.Array,
    max_iter: jax.Array,
) -> _Found:
    def project(state: _State) -> _State:
        corrected = state.matrix - state.correction
        values, vectors = linalg.eigh(corrected)
        semidefinite = (vectors * _kept(values, eig_tol)) @ vectors.T
        matrix = _fix_diagonal(semidefinite, diagonal)
        change, size = (jnp.linalg.norm(m, jnp.inf) for m in (matrix - state.matrix, state.matrix))
        return _State(
            matrix, semidefinite - corrected, change / size, state.niter + 1, values[-1] > 0
        )

    end = control.while_loop(
        lambda state: (state.change > conv_tol) & (state.niter < max_iter) & state.positive,
        project,
        _State(
            given,
            jnp.zeros_like(given),
            jnp.array(jnp.inf, given.dtype),
            jnp.int32(0),
            jnp.array(True),
        ),
    )
    values, vectors = linalg.eigh(end.matrix)
    floor = posd_tol.astype(given.dtype) * jnp.abs(values[-1])
    lifted = _lift(values, vectors, jnp.diag(end.matrix), floor)
    matrix = _fix_diagonal(jnp.where(values[0] < floor, lifted, end.matrix), diagonal)
    shift = jnp.diag(end.matrix - end.correction - given)
    return _Found(matrix, shift, end.change, end.niter, end.positive)


def _accelerate(
    given: jax.Array,
    diagonal: jax.Array | None,
    eig_tol: jax.Array,
    conv_tol: jax.Array,
    posd_tol: jax.Array,
    max_iter: jax.Array,
) -> _Found:
    """A projection only adds the diagonal's shortfall to the shift, which can be extrapolated."""

    def project(state: _Search) -> _Search:
        values, vectors = linalg.eigh(given + jnp.diag(state.shifts.point))
        found = vectors**2 @ _kept(values, eig_tol)
        shortfall = jnp.zeros_like(found) if diagonal is None else diagonal - found
        rounding = jnp.finfo(given.dtype).eps * jnp.abs(values).max()
        change = jnp.maximum(jnp.abs(shortfall).max() - rounding, 0) / found.max()
        shifts = anderson.step(state.shifts, shortfall)
        return _Search(shifts, values, vectors, change, state.niter + 1)

    ones, far = jnp.ones_like(given[0]), jnp.array(jnp.inf, given.dtype)
    end = control.while_loop(
        lambda state: (state.change > conv_tol) & (state.niter < max_iter) & (state.values[-1] > 0),
        project,
        _Search(anderson.start(0 * ones), ones, given, far, jnp.int32(0)),
    )
    kept, floor = _kept(end.values, eig_tol), posd_tol.astype(given.dtype) * jnp.abs(end.values[-1])
    matrix = _lift(
        kept, end.vectors, end.vectors**2 @ kept if diagonal is None else diagonal, floor
    )
    matrix = _fix_diagonal(matrix, diagonal)
    return _Found(matrix, end.shifts.plain, end.change, end.niter, end.values[-1] > 0)


def _kept(values: jax.Array, eig_tol: jax.Array) -> jax.Array:
    return jnp.where(values > eig_tol * values[-1], values, 0)


def _lift(
    values: jax.Array, vectors: jax.Array, diagonal: jax.Array, floor: jax.Array
) -> jax.Array:
    return _rescale((vectors * jnp.maximum(values, floor)) @ vectors.T, diagonal, floor)


def _fix_diagonal(matrix: jax.Array, diagonal: jax.Array | None) -> jax.Array:
    return matrix if diagonal is None else jnp.fill_diagonal(matrix, diagonal, inplace=False)


def _rescale(lifted: jax.Array, diagonal: jax.Array, floor: jax.Array) -> jax.Array:
    """Give a matrix whose least eigenvalues were raised to `floor` its diagonal back."""
    scale = jnp.sqrt(jnp.maximum(floor, diagonal) / jnp.diag(lifted))
    return scale[:, None] * lifted * scale


def _with_derivative(
    matrix: jax.Array, shift: jax.Array, inputs: Any, eig_tol: jax.Array, tolerance: jax.Array
) -> jax.Array:
    """The shift is the one for which the positive part has the right diagonal."""

    def step(shift: jax.Array, inputs: Any) -> Any:
        given, diagonal, _, eig_tol = inputs
        shifted = given + jnp.diag(shift)
        return shift + diagonal - (shifted * upper_projector(shifted, eig_tol)[0]).sum(1)

    def limit(both: Any, _: None) -> jax.Array:
        shift, (given, diagonal, posd_tol, eig_tol) = both
        shifted = given + jnp.diag(shift)
        kept, largest = upper_projector(shifted, eig_tol)
        unlifted = upper_projector(shifted, jnp.maximum(eig_tol, posd_tol))[0]
        # Where the largest eigenvalue repeats it has a kink, which the default floor can ignore.
        largest = jnp.where(posd_tol > 1e-7, largest, jax.lax.stop_gradient(largest))
        floor = posd_tol.astype(given.dtype) * largest
        lifted = shifted @ unlifted + floor * (jnp.eye(len(given), dtype=given.dtype) - unlifted)
        result = _fix_diagonal(_rescale(lifted, (shifted * kept).sum(1), floor), diagonal)
        return (result + result.T) / 2

    inputs = (*inputs, eig_tol)
    if inputs[1] is None:
        shift = jnp.zeros_like(shift)
    else:
        shift = fixed_point(step, shift, inputs, jnp.ones_like(shift), tolerance)
    return differentiate_as(limit, matrix, (shift, inputs))
