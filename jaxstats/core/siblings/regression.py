"""Cross-fitted regression of many targets at once, from one decomposition for each fold.

Targets may be columns of the design itself. For Θ = (Z'Z + λI)⁻¹, the residual of series j
on all the others is (ZΘ)_j / Θ_jj, and likewise for any other filter of the spectrum. When
a series has several versions in the design, their block of Θ takes the place of Θ_jj.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.numerics import divide, greatest, smallest
from jaxstats.core.siblings import features, filters, folds, levels, spectra
from jaxstats.core.siblings.inputs import SiblingSettings
from jaxstats.core.siblings.least_squares import beyond
from jaxstats.core.siblings.skipping import each
from jaxstats.core.siblings.uncertainty import ErrorSources, of_regression

_HALF_POOLED = 50  # separate targets that lend each other half the weight that very many would


class Context(NamedTuple):
    """What a regression needs besides its design and targets."""

    weights: jax.Array  # (time,) zero outside the training rows
    counted: jax.Array  # (time, targets) the cells that count in choosing a penalty
    covariates: jax.Array  # (time, covariates) whose effect is fitted, and stays
    persistence: jax.Array
    pinned: jax.Array
    steadiness: jax.Array | None  # (targets,)
    own_variance: jax.Array  # (siblings,) in the design's units
    columns: int  # how many siblings the design stands for
    penalty: jax.Array | None


class Regression(NamedTuple):
    """The last axis of every field runs over targets."""

    residual: jax.Array  # (time, targets)
    penalty: jax.Array | None
    last_gain: jax.Array  # the share of held-out error saved by the weakest computed components
    coef: jax.Array | None  # (siblings, targets)
    errors: ErrorSources | None


class _Candidates(NamedTuple):
    """One fold's fits: residual = Σ over versions of mix × (own − (scores × gain) @ loadings)."""

    gain: jax.Array  # (candidates, rank)
    loadings: jax.Array  # (rank, versions, targets)
    mix: jax.Array  # (candidates, versions, targets)


def regress(
    design: jax.Array,
    targets: jax.Array | None,
    context: Context,
    settings: SiblingSettings,
    separate: bool,
) -> Regression:
    """Fit every target.

    Args:
        design: Shape (time, versions, siblings).
        targets: Shape (time, targets), or None to fit each sibling on the others.
        separate: The targets are unrelated, and so say less about each other's penalty.
    """
    time, versions, siblings = design.shape
    X, counted = design.reshape(time, -1), context.counted.astype(design.dtype)
    pinned = context.pinned if settings.pins else None
    split = folds.split(context.weights, settings, context.persistence, pinned)
    rows = (context.weights > 0).sum()
    weights = context.weights * divide(rows.astype(X.dtype), context.weights.sum())
    whiten = levels.whitener(weights, context.steadiness, features.is_slow(context.persistence))
    basis = whiten(context.covariates)
    A = beyond(whiten(X), basis)
    B = A if targets is None else beyond(whiten(targets), basis)
    own = design if targets is None else targets[:, None]
    spectrum = each(folds.decomposer(A, basis, settings), split, X.size // settings.folds)
    most = max(siblings - 1, 1) if targets is None else X.shape[1]
    tried = filters.candidates(spectrum.squares, settings, context.penalty, jnp.minimum(most, rows))
    # With every component in hand, subtracting the used part from the whole would only cancel.
    whole = targets is None and spectrum.vectors.shape[1] == X.shape[1] <= time

    def on_each_other(vectors: jax.Array, used: jax.Array, unused: jax.Array) -> _Candidates:
        loadings = vectors.reshape(-1, versions, siblings)
        gain = -unused if whole else used
        blocks = -jnp.einsum("cr,rabs->abcs", gain, loadings[:, None] * loadings[:, :, None])
        if not whole:
            blocks += jnp.eye(versions, dtype=X.dtype)[..., None, None]
        return _Candidates(gain, loadings, linalg.invert_small(blocks)[0].swapaxes(0, 1))

    def on_design(fold: folds.Fold, found: spectra.Spectrum, used: jax.Array) -> _Candidates:
        if B.shape[1] < len(found.squares):  # project whichever side is narrower
            cross = found.vectors @ (folds.trained(B, basis, fold).T @ A).T
        else:
            cross = folds.trained(A @ found.vectors.T, basis, fold).T @ B
        squares = found.squares * spectra.resolved(found.squares, settings.method == "ols")
        loadings = (cross * divide(1, squares)[:, None])[:, None]
        return _Candidates(used, loadings, jnp.ones((len(used), *loadings.shape[1:]), X.dtype))

    def assess(
        parts: tuple[folds.Fold, spectra.Spectrum, jax.Array, jax.Array],
    ) -> tuple[_Candidates, jax.Array, jax.Array | int]:
        fold, found, used, unused = parts
        if targets is None:
            fits = on_each_other(found.vectors, used, unused)
        else:
            fits = on_design(fold, found, used)
        scores = folds.take(A, fold.held_out) @ found.vectors.T
        observed = 0 if whole else folds.take(B, fold.held_out).reshape(-1, *own.shape[1:])
        errors = _errors(fits, scores, observed, folds.take(counted, fold.held_out))
        if pinned is None:
            return fits, errors, 0
        squares = found.squares * spectra.resolved(found.squares)
        return fits, errors, used @ divide(folds.take(pinned, fold.held_out) @ scores**2, squares)

    size = tried.used.shape[1] * own.size // settings.folds
    fits, errors, leverage = each(assess, (split, spectrum, tried.used, tried.unused), size)
    points = (weights > 0).astype(X.dtype) @ counted
    errors = errors.sum(0)
    if pinned is not None:  # those rows were fitted, so they count as in Mallows's Cp
        errors *= 1 + 2 * divide(jnp.sum(leverage, 0)[:, None], points)
    others = own.shape[2] - 1
    pooled = filters.POOLED_EVIDENCE * (
        others / (others + _HALF_POOLED) if separate else others > 0
    )
    chosen = filters.weigh(errors, points, pooled, tried.distinct)

    mix = fits.mix * chosen[:, None]
    slopes = (jnp.einsum("fcr,fcvs->frvs", fits.gain, mix) * fits.loadings).sum(2)
    residual = -_predict(X, spectrum.vectors, slopes, split)
    if targets is not None:
        residual += targets
    elif not whole:
        residual += (jnp.einsum("ft,fvs->tvs", split.share, mix.sum(1)) * own).sum(1)

    coef = None
    if settings.method == "ols" and versions == 1 and siblings <= time:
        coef = spectrum.vectors[0].T @ slopes[0]
        coef = coef if targets is not None else jnp.fill_diagonal(coef, 0, inplace=False)
    penalty = None if tried.penalties is None else jnp.exp(jnp.log(tried.penalties) @ chosen)
    sparing = tried.used[:, :, -1].mean(0) < 0.25
    without = smallest(jnp.where(sparing[:, None], errors, greatest(errors)))
    last_gain = divide(without - smallest(errors), without)
    sources = None
    if settings.standard_errors:
        itself = (
            None
            if targets is not None
            else mix.sum(1) * (not whole) - jnp.eye(versions, 1, dtype=X.dtype)
        )
        used = jnp.einsum("fcr,cs->frs", tried.used, chosen)
        overlap = features.overlap_of_versions(settings, context.persistence)
        noise = overlap, context.own_variance, context.columns
        sources = of_regression(spectrum, slopes, itself, used, split.kept.sum(1)[:, None], *noise)
    return Regression(residual, penalty, last_gain, coef, sources)


def _predict(X: jax.Array, vectors: jax.Array, slopes: jax.Array, split: folds.Fold) -> jax.Array:
    """Predict each row by its own fold's fit, or by their average. Few components stay factored."""
    count, rank, columns = vectors.shape
    if count <= 2 or rank < columns:
        return jnp.einsum("tc,frc,ft,frs->ts", X, vectors, split.share, slopes)
    coef = vectors.mT @ slopes
    held_out = folds.take(X, split.held_out) @ coef
    return (X @ coef.mean(0)).at[split.held_out].set(held_out, mode="drop")


def _errors(
    fits: _Candidates, scores: jax.Array, observed: jax.Array | int, counted: jax.Array
) -> jax.Array:
    """Return the held-out sums of squares, shape (candidates, targets)."""
    rank, versions, targets = fits.loadings.shape
    if len(fits.gain) == 1:
        return jnp.ones((1, targets), scores.dtype)

    if versions * targets == 1:  # one product serves all candidates
        predicted = scores @ (fits.gain * fits.loadings[:, 0, 0]).T
        residual = (jnp.reshape(observed, (-1, 1)) - predicted) * fits.mix[:, 0, 0]
        return (counted * residual**2).sum(0)[:, None]

    def error(candidate: tuple[jax.Array, jax.Array]) -> jax.Array:
        gain, mix = candidate
        predicted = (scores * gain) @ fits.loadings.reshape(rank, -1)
        residual = ((observed - predicted.reshape(-1, versions, targets)) * mix).sum(1)
        return jnp.ones(len(scores), scores.dtype) @ (counted * residual**2)

    return each(error, (fits.gain, fits.mix), len(scores) * versions * targets)
