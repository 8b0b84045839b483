"""Measure λ, the variance of the error in R: one over the effective size of the panel."""

import jax
import jax.numpy as jnp

from jaxstats.core import control, decompositions
from jaxstats.core.ld.leads import WINDOW, Leads, Scores, given_leads
from jaxstats.core.numerics import divide, root_or_zero

_SHARP, _ROBUST = 0.01, (0.3, 3.0, 200.0)  # ridges: to see any misfit, and to measure it
_WRONG = 50  # a squared gap this many times the median is a wrong frequency, not drift
_COPIED = 0.1  # of the drift that sampling the panel alone would give
_OVERRULES = 10  # z's estimate is noisy, so it counts only beyond this multiple of the drift


def panel_error(
    scores: Scores,
    leads: Leads,
    n: jax.Array,
    size: jax.Array | None,
    frequencies: tuple[jax.Array, jax.Array] | None,
) -> jax.Array:
    """Return the largest error that the panel's size, the frequencies or z itself shows."""
    sampling = jnp.zeros_like(n) if size is None else 1 / size
    drift = jnp.zeros_like(n) if frequencies is None else _drift(scores, *frequencies)
    drift *= drift > _COPIED * sampling
    # A panel as large as the study may be the study's own samples, whose LD has no error.
    known = jnp.maximum(jnp.maximum(sampling - 1 / n, drift), 0)
    error = jnp.maximum(known, _from_misfit(scores, leads) - _OVERRULES * drift)
    return error if size is None else jnp.where(size > 0, error * (sampling > 0), jnp.nan)


def _drift(scores: Scores, study: jax.Array, panel: jax.Array) -> jax.Array:
    """Compare the allele frequencies. `study` may be that of either allele, and either NaN."""
    known = scores.present & (jnp.abs(study - 0.5) < 0.5) & (jnp.abs(panel - 0.5) < 0.5)
    study, panel = jnp.where(known, study, 0.5), jnp.where(known, panel, 0.5)
    study = jnp.where((study - 0.5) * (panel - 0.5) < 0, 1 - study, study)
    gap = 8**0.5 * (jnp.arcsin(jnp.sqrt(study)) - jnp.arcsin(jnp.sqrt(panel)))  # of variance λ

    def trim(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        z = state[0] * scores.z
        squares = (gap - divide(z @ gap, z @ z) * scores.z) ** 2  # cases differ along z
        ranked = jnp.sort(jax.lax.stop_gradient(jnp.where(known, squares, jnp.inf)))
        return known & (squares <= _WRONG * ranked[known.sum() // 2]), squares

    good, squares = control.fori_loop(0, 3, trim, (known, gap))
    return divide((good * squares).sum(), good.sum().astype(gap.dtype))


def _from_misfit(scores: Scores, leads: Leads) -> jax.Array:
    """Look at the strongest variable's neighbours, given the leads.

    With the study's own LD, z lies in the span of R whatever the effects are. So what R's small
    eigenvalues cannot hold is error, in proportion to the strongest z².
    """
    strongest = leads.variables[0]
    priority = jnp.abs(leads.rows[0]) / (1 + 30 * scores.noise)  # complete ones say most
    near, real = scores.window(jnp.where(leads.chosen, -1, priority))
    block = scores.gram.correlation(near, near) + jnp.diag(scores.noise[near])

    def conditional(residual: jax.Array, factor: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (real & real[:, None]) * (block - factor.T @ factor), real * residual

    def estimate() -> jax.Array:
        covariance, residual = conditional(*given_leads(scores, leads.first, near))
        ridges = jnp.array(_ROBUST, block.dtype)  # an indefinite matrix needs a larger one
        held = jax.lax.stop_gradient(covariance)
        factored = jax.lax.map(lambda ridge: _factor(held, ridge)[-1, -1], ridges)
        misfit, expected = _misfit(covariance, residual, ridges[jnp.argmax(factored > 0)])
        excess = (misfit - expected) / (expected + 0.5)
        return jnp.clip(excess / jnp.maximum(scores.z[strongest] ** 2, 1), 0, 1)

    # An effect b that is not among the leads adds about ridge × b². If they ran out, some aren't.
    ridge = jnp.where(leads.found.all(), _SHARP / 100, _SHARP).astype(block.dtype)
    left = jax.lax.stop_gradient(conditional(leads.residual[near], leads.factor[:, near]))
    misfit, expected = _misfit(*left, ridge)
    # Its variance is at most half its mean. A small window cannot hide an effect that was missed.
    allowed = expected + 3 * root_or_zero(expected / 2) + 1 + 0.15 * (WINDOW - real.sum())
    return control.shortcut(misfit < allowed, lambda: jnp.zeros_like(misfit), estimate)


def _misfit(
    covariance: jax.Array, residual: jax.Array, ridge: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    """Return ridge × |(covariance + ridge)⁻¹ residual|², and its mean if the LD is right."""
    root = decompositions.invert_upper(_factor(covariance, ridge).T)
    inverse = root @ root.T
    expected = jnp.trace(inverse) - ridge * (inverse**2).sum()
    return ridge * ((inverse @ residual) ** 2).sum(), ridge * expected


def _factor(covariance: jax.Array, ridge: jax.Array | float) -> jax.Array:
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)
    return decompositions.cholesky(covariance + ridge * identity)
