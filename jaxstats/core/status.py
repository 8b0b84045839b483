"""How a computation ended. Kernels return a code, so one failure cannot stop a batch."""

import enum

import jax
import jax.numpy as jnp


class Status(enum.IntEnum):
    """The values of a result's `status`. Codes above `NOT_CONVERGED` mean there is no answer."""

    OK = 0
    NOT_CONVERGED = 1
    NONFINITE = 2
    DIVERGED = 3
    INTERPOLATES = 4
    NO_POSITIVE_EIGENVALUE = 5
    LD_MISMATCH = 6
    BAD_INPUT = 7
    NO_SIBLINGS = 8
    TOO_FEW_POINTS = 9


def first_status(*checks: tuple[jax.Array | bool, Status]) -> jax.Array:
    """Return the code of the first check that holds, or `OK`."""
    status = jnp.array(Status.OK, jnp.int32)
    for holds, code in reversed(checks):
        status = jnp.where(holds, jnp.int32(code), status)
    return status
