"""Marginal association statistics and an LD matrix as sufficient statistics."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.matrices import Factored, as_symmetric
from jaxstats.core.ibss.operators import Spectral
from jaxstats.core.ibss.statistics import Statistics, from_statistics
from jaxstats.core.ld.leads import Scores
from jaxstats.core.numerics import record, require_shape, static

ZMethod = Literal["wald", "score"]


@record
class Association:
    """One trait's statistics. A variable whose z is NaN is left out."""

    z: Any  # (p,)
    n: Any = None  # () or (p,)
    shat: Any = None  # (p,)
    var_y: Any = None
    frequency: Any = None  # (p,) of either allele
    spectrum: Spectral | None = None  # of the correlations of the variables left in, if known
    z_method: str = static("wald")


@record
class ReferenceLD:
    """The LD that the traits of a locus share."""

    R: Any  # (p, p), or a `Symmetric`
    size: Any = None  # of the panel
    frequency: Any = None  # (p,) of the allele that R counts
    check: bool = static(True)
    exact: bool = static(False)


def explained_share(z: jax.Array, n: jax.Array | None) -> jax.Array:
    """Return a, for which √a · z is a Wald statistic as a score: √(n − 1) times the correlation."""
    return jnp.ones_like(z) if n is None else (n - 1) / (z**2 + n - 2)


def from_association(trait: Association, R: Any, standardize: bool) -> tuple[Statistics, Scores]:
    """Rebuild the sufficient statistics that the summary statistics imply.

    Where n varies, they are scaled up to the greatest n, and the scores say at what cost in noise.
    """
    present = ~jnp.isnan(trait.z) & (as_symmetric(R).diagonal() != 0)
    z = jnp.where(present, trait.z, 0)
    R = R.keeping(jnp.where(present, jnp.abs(z), -1)) if isinstance(R, Factored) else R
    one = jnp.ones((), z.dtype)
    if trait.n is None:  # z and R stand for X'y and X'X, with unit noise
        data = from_statistics(R, z, one, 2 * one, True, present, jnp.ones_like(z))
        return dataclasses.replace(data, n_known=False), Scores(z, jnp.zeros_like(z), data.gram)
    own = n = jnp.asarray(trait.n, z.dtype)
    if own.ndim:
        require_shape("n", own, z.shape)
        n = jnp.where(present, own, 0).max()
        own = jnp.where(present, own, n)
    var_y = one if trait.var_y is None else jnp.asarray(trait.var_y, z.dtype)
    share = explained_share(z, own if trait.z_method == "wald" else None)
    noise = jnp.broadcast_to((n - own) / own, z.shape)
    squares = jnp.full_like(z, n - 1)
    in_own_units = trait.shat is not None and trait.var_y is not None
    if in_own_units:
        squares = var_y * share * (1 + noise) / jnp.where(present, trait.shat, 1) ** 2
    z *= jnp.sqrt(share * (1 + noise))
    standardize = standardize or not in_own_units  # the same thing, and quicker
    xty = jnp.sqrt(squares * var_y) * z
    data = from_statistics(R, xty, (n - 1) * var_y, n, standardize, present, squares)
    return data, Scores(z, noise, data.gram)
