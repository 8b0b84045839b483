"""Find the rows that hold shared noise which no other stretch of time shows.

A glitch, a step near one end or a settling ramp lies within one fold, whose fit never sees it.
Such rows are pinned: every fold learns from them.
"""

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide, root_or_zero
from jaxstats.core.siblings import folds
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings

_HARMFUL = 0.5  # noise left in a row, as a share of the series' own variance
_UNUSUAL = 3  # times the median row's. Slow signals look like confined noise, but in every row
_ISOLATED = 20  # times more is needed of a row unlike its neighbours, which may just be noisy
_EXTRAPOLATED = 3  # the error of extrapolating a known factor is partly unavoidable


@kernel("settings")
def pin(given: SiblingData, panel: Panel, settings: SiblingSettings) -> Panel:
    """Mark the rows in which a fold's fit would leave much noise in more than one series."""
    weights, (values, factors) = jax.lax.stop_gradient(
        (given.row_weights().mean(1), (panel.values, panel.factors))
    )
    used = weights > 0
    scale = root_or_zero(factors.precision)
    Z = (
        (values - factors.offset)
        * scale
        * root_or_zero(weights / weights.sum() * used.sum())[:, None]
    )
    loadings = factors.loadings * scale
    loadings = divide(loadings, jnp.linalg.norm(loadings, axis=1, keepdims=True))
    split = folds.split(weights, settings, panel.persistence, None)
    averages = divide(split.kept, split.kept.sum(1, keepdims=True))
    overlap, scores, means = loadings @ loadings.T, loadings @ Z.T, averages @ Z
    centres = loadings @ means.T
    moments = (scores * scores[:, None]) @ averages.T - centres * centres[:, None]
    Z, scores = Z - split.share.T @ means, (scores - centres @ split.share).T

    # In these units a fold's inverse covariance is I - loadings' (whole - trained) loadings.
    inverses = linalg.invert_small(jnp.dstack([overlap, moments + 0.1 * overlap[..., None]]))
    whole, trained = inverses[..., 0], jnp.moveaxis(inverses[..., 1:], -1, 0)
    fold = split.share.argmax(0)

    def unseen(scores: jax.Array) -> jax.Array:
        return jnp.einsum("ft,fab,tb->ta", split.share, trained, scores)

    # Whatever one series alone can account for is its own.
    residual = Z - (scores @ whole - unseen(scores)) @ loadings
    diagonal = jnp.maximum(1 - ((whole - trained) @ loadings * loadings).sum(1), 0)[fold]
    worst = divide(residual**2, diagonal).argmax(1, keepdims=True)
    own = jnp.take_along_axis(divide(residual, diagonal), worst, 1)
    scores -= own * loadings.T[worst[:, 0]]

    left = unseen(scores)
    energy = left @ overlap / (scale > 0).sum()
    lasting = jnp.abs((energy[1:] * left[:-1]).sum(1))
    harm = jnp.maximum(jnp.pad(lasting, (1, 0)), jnp.pad(lasting, (0, 1)))
    harm += (energy * left).sum(1) / _ISOLATED + (scores * left).sum(1) / (
        _EXTRAPOLATED * used.sum()
    )
    typical = jnp.where(used, harm, harm.max()).sort()[used.sum() // 2]
    return panel._replace(pinned=panel.pinned | (used & (harm > _HARMFUL + _UNUSUAL * typical)))
