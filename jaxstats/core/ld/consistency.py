"""Judge z against LD near the variables that a fit relies on, with no O(p³) step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.ld.likelihood import MISMATCH, log_likelihoods, unrelated_log_likelihood
from jaxstats.core.ld.windows import Windows

# Gains in log likelihood that refuse a locus.
_FLIP_GAIN = 11  # from negating the lead's z
_NOISE_GAIN = 7  # from letting the share of unexplained noise exceed _TOLERATED
_UNRELATED_GAIN = 10  # from ignoring R altogether
_WEAK, _WEAK_LEAD_GAIN = 3, 3  # the |z| below which a lead is weak, and what each one adds to that
_ROOT_GAIN = 8  # from taking the square root of each correlation
_TOLERATED = 0.3
_PANEL = 500  # the smallest reference panel that is allowed for
_SLACK = 0.05  # the share of unexplained noise at which the first look is taken


class Verdict(NamedTuple):
    """What is wrong, if anything."""

    refused: jax.Array  # ()
    squared: jax.Array  # () R holds r² or |r|
    flip_gain: jax.Array  # (leads,) positive where a lead's z has the wrong sign
    noisy: jax.Array  # (leads,) its neighbours' z contradict R


@kernel()
def judge_windows(windows: Windows) -> Verdict:
    """Test each window. One Cholesky factor clears those that plainly fit."""
    leads, width = windows.z.shape

    def judge(i: jax.Array, verdict: Verdict) -> Verdict:
        R, z = windows.R[i], windows.z[i]
        # A panel's error in R, times the signal, adds to the noise in z.
        is_lead = jnp.arange(width) < windows.filled
        z /= jnp.sqrt(1 + (z**2 * is_lead).sum() / _PANEL)
        real = (z != 0).sum().astype(z.dtype)
        typical = real + 2 * jnp.sqrt(2 * real)  # a χ²'s mean plus two sd
        scores = jnp.stack([z, jnp.where(jnp.arange(width) == 0, -z, z)])
        (misfit, flipped_misfit), volume = _given_leads(R, scores, windows.filled)

        def closely() -> tuple[jax.Array, jax.Array]:
            given, flipped = log_likelihoods(R, scores, windows.filled)
            tolerated = given[MISMATCH <= _TOLERATED].max()
            noisy = given.max() - tolerated > _NOISE_GAIN
            # A fit puts weak leads just where a panel errs most, so their misfit is excused.
            excused = _WEAK_LEAD_GAIN * (is_lead & (jnp.abs(z) < _WEAK)).sum()
            noisy |= unrelated_log_likelihood(z) - given.max() > _UNRELATED_GAIN + excused
            return flipped.max() - given.max() - _FLIP_GAIN, noisy

        def root_fits_better() -> jax.Array:
            (root_misfit, _), root_volume = _given_leads(
                jnp.sqrt(jnp.abs(R)), scores, windows.filled
            )
            gain = (misfit + volume - root_misfit - root_volume) / 2
            return jnp.logical_and(gain > _ROOT_GAIN, root_misfit < typical)

        plain = (misfit < typical) & (misfit < flipped_misfit + 1)
        gain, noisy = control.cond(
            plain, lambda: (jnp.zeros_like(misfit), jnp.array(False)), closely
        )
        squared = verdict.squared | control.cond(
            windows.unsigned, root_fits_better, lambda: jnp.array(False)
        )
        return Verdict(
            verdict.refused | squared | noisy | (gain > 0),
            squared,
            verdict.flip_gain.at[i].set(gain),
            verdict.noisy.at[i].set(noisy),
        )

    nothing = jnp.zeros(leads, windows.z.dtype), jnp.zeros(leads, bool)
    first = Verdict(windows.folded | windows.scrambled, windows.folded, *nothing)
    verdict: Verdict = control.fori_loop(jnp.int32(0), windows.filled, judge, first)
    return verdict


def _given_leads(R: jax.Array, scores: jax.Array, leads: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return z'Σ⁻¹z for each candidate z, and log det Σ, when only the leads have effects."""
    width = len(R)
    effects = R * (jnp.arange(width) < leads)
    covariance = (1 - _SLACK) * R + _SLACK * jnp.eye(width, dtype=R.dtype)
    covariance += jnp.maximum((scores**2).max(), 1) * effects @ effects.T
    # The last rows of the bordered matrix's factor are the whitened scores.
    corner = 1e30 * jnp.eye(len(scores), dtype=R.dtype)
    factor = linalg.cholesky(jnp.block([[covariance, scores.T], [scores, corner]]))
    return (factor[width:, :width] ** 2).sum(1), 2 * jnp.log(jnp.diag(factor)[:width]).sum()
