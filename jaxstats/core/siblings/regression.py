"""Cross-fitted regression of many targets at once, from one decomposition for each fold.

Targets may be columns of the design itself. For Θ = (Z'Z + λI)⁻¹, the residual of series j
on all the others is (ZΘ)_j / Θ_jj, and likewise for any other filter of the spectrum. When
a series has several versions in the design, their block of Θ takes the place of Θ_jj.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control, linalg
from jaxstats.core.numerics import divide, root_or_zero
from jaxstats.core.siblings import filters, folds, spectra
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.skipping import each, when

_CAUCHY = 2.385 * 1.4826  # in median deviations: 95% efficient for normal residuals


class Regression(NamedTuple):
    """The last axis of every field runs over targets."""

    residual: jax.Array  # (time, targets)
    penalty: jax.Array | None
    last_gain: jax.Array  # the share of held-out error saved by the weakest computed components
    coef: jax.Array | None  # (siblings, targets)


class _Candidates(NamedTuple):
    """One fold's fits: residual = Σ over versions of mix × (own − (scores × gain) @ loadings)."""

    gain: jax.Array  # (candidates, rank)
    loadings: jax.Array  # (rank, versions, targets)
    mix: jax.Array  # (candidates, versions, targets)


def regress(
    design: jax.Array,
    targets: jax.Array | None,
    trusted: jax.Array,
    weights: jax.Array,
    persistence: jax.Array,
    given: SiblingData,
    settings: SiblingSettings,
) -> Regression:
    """Fit every target, and refit a single one with less weight on its large residuals.

    Args:
        design: Shape (time, versions, siblings).
        targets: Shape (time, targets), or None to fit each sibling on the others.
        trusted: Shape (time, targets): the cells that count in choosing a penalty.
        weights: Shape (time,), zero outside the training rows.
    """
    split = folds.split(weights, settings, persistence)
    fit = functools.partial(_fit, design, targets, trusted, weights, split, given, settings)
    if not settings.reweightings:
        return fit(None)[0]

    # Each fold weighs rows by its own residuals, or held-out signal would reach it through them.
    def reweigh(rest: jax.Array) -> jax.Array:
        def median(values: jax.Array) -> jax.Array:
            count = (split.kept > 0).sum(1, keepdims=True)
            ordered = jnp.where(split.kept > 0, values, values.max()).sort(1)
            middle = jnp.hstack([(count - 1) // 2, count // 2])
            return jnp.take_along_axis(ordered, middle, 1, mode="clip").mean(1, keepdims=True)

        size = jnp.abs(rest - median(rest))
        return 1 / (1 + divide(size, _CAUCHY * median(size)) ** 2)

    def refit(robust_weights: jax.Array, turn: jax.Array) -> tuple[jax.Array, Regression]:
        result, rest = fit(robust_weights)
        return when(turn < settings.reweightings, reweigh, rest), result

    _, results = control.scan(
        refit, jnp.ones_like(split.kept), jnp.arange(settings.reweightings + 1)
    )
    last: Regression = jax.tree.map(lambda every: every[-1], results)
    return last


def _fit(
    design: jax.Array,
    targets: jax.Array | None,
    trusted: jax.Array,
    weights: jax.Array,
    split: folds.Fold,
    given: SiblingData,
    settings: SiblingSettings,
    robust_weights: jax.Array | None,
) -> tuple[Regression, jax.Array]:
    """Fit with each fold's rows reweighted. Also return each fold's residuals."""
    counted = trusted.astype(design.dtype)
    if robust_weights is not None:
        counted *= (robust_weights * split.share).sum(0)[:, None]
        split = split._replace(kept=split.kept * jnp.sqrt(robust_weights))
    time, versions, siblings = design.shape
    X = design.reshape(time, -1)
    weights = weights * divide((weights > 0).sum().astype(X.dtype), weights.sum())
    basis, root = folds.covariates(given.protect, weights), root_or_zero(weights)[:, None]
    A = folds.beyond(X * root, basis)
    B = A if targets is None else folds.beyond(targets * root, basis)
    own = design if targets is None else targets[:, None]
    spectrum = each(folds.decomposer(A, basis, settings), split, X.size // settings.folds)
    most = max(siblings - 1, 1) if targets is None else X.shape[1]
    tried = filters.candidates(
        spectrum.squares, settings, given.penalty, jnp.minimum(most, given.points)
    )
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
        kept = fold.kept[:, None]
        if B.shape[1] < len(found.squares):  # project whichever side is narrower
            cross = found.vectors @ ((folds.trained(B, basis, fold) * kept).T @ A).T
        else:
            cross = (folds.trained(A @ found.vectors.T, basis, fold) * kept).T @ B
        squares = found.squares * spectra.resolved(found.squares, settings.method == "ols")
        loadings = (cross * divide(1, squares)[:, None])[:, None]
        return _Candidates(used, loadings, jnp.ones((len(used), *loadings.shape[1:]), X.dtype))

    def assess(
        parts: tuple[folds.Fold, spectra.Spectrum, jax.Array, jax.Array],
    ) -> tuple[_Candidates, jax.Array]:
        fold, found, used, unused = parts
        if targets is None:
            fits = on_each_other(found.vectors, used, unused)
        else:
            fits = on_design(fold, found, used)
        scores = folds.take(A, fold.held_out) @ found.vectors.T
        observed = 0 if whole else folds.take(B, fold.held_out).reshape(-1, *own.shape[1:])
        return fits, _errors(fits, scores, observed, folds.take(counted, fold.held_out))

    size = tried.used.shape[1] * own.size // settings.folds
    fits, errors = each(assess, (split, spectrum, tried.used, tried.unused), size)
    points = (weights > 0).astype(X.dtype) @ counted
    errors = errors.sum(0)
    chosen = filters.weigh(errors, points, own.shape[2] > 1, tried.distinct)

    mix = fits.mix * chosen[:, None]
    slopes = (jnp.einsum("fcr,fcvs->frvs", fits.gain, mix) * fits.loadings).sum(2)
    in_folds = B[:, 0] - (spectrum.vectors * slopes[..., :1]).sum(1) @ A.T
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
    without = jnp.where(sparing[:, None], errors, errors.max(0)).min(0)
    last_gain = divide(without - errors.min(0), without)
    return Regression(residual, penalty, last_gain, coef), in_folds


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

    def error(candidate: tuple[jax.Array, jax.Array]) -> jax.Array:
        gain, mix = candidate
        predicted = (scores * gain) @ fits.loadings.reshape(rank, -1)
        residual = ((observed - predicted.reshape(-1, versions, targets)) * mix).sum(1)
        return jnp.ones(len(scores), scores.dtype) @ (counted * residual**2)

    return each(error, (fits.gain, fits.mix), len(scores) * versions * targets)
