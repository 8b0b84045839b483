"""How well sets, inclusion probabilities and coefficients match the true effects."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats import core
from jaxstats.study.scores import Ratio

_EDGES = np.arange(11) / 10
_THRESHOLDS = np.array([0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
_IN_BINS = "PIP {" + "|".join(f"{a:g}–{b:g}" for a, b in itertools.pairwise(_EDGES)) + "}"
_ABOVE = "PIP ≥ {" + "|".join(f"{threshold:g}" for threshold in _THRESHOLDS) + "}"


def set_scores(sets: core.CredibleSets, truth: Any, failed: Any = False) -> dict[str, Ratio]:
    """Score the credible sets of one fit."""
    valid = sets.valid & jnp.logical_not(failed)
    members, count = sets.members & valid[:, None], valid.sum()
    return {
        "coverage": Ratio((members & truth).any(1).sum(), count),
        "power": Ratio((members.any(0) & truth).sum(), truth.sum()),
        "set size": Ratio(members.sum(), count),
        "purity": Ratio(jnp.where(valid, sets.purity, 0).sum(), count),
    }


def pooled_set_scores(sets: core.CredibleSets, truth: Any) -> dict[str, Ratio]:
    """Score the credible sets of many stacked fits together."""
    each = jax.vmap(set_scores)(sets, truth)
    return {name: Ratio(s.numerator.sum(), s.denominator.sum()) for name, s in each.items()}


def pip_scores(pip: Any, truth: Any, failed: Any) -> dict[str, dict[str, Ratio]]:
    """Return the curves of calibration, and of power against the false discovery rate."""
    bins = (pip[:, None] >= _EDGES[1:-1]).sum(1)
    within = (bins == np.arange(len(_EDGES) - 1)[:, None]) & ~failed
    above = pip >= _THRESHOLDS[:, None]
    return {
        "calibration": {
            f"mean PIP at {_IN_BINS}": Ratio((within * pip).sum(1), within.sum(1)),
            f"share causal at {_IN_BINS}": Ratio((within & truth).sum(1), within.sum(1)),
        },
        "power_fdr": {
            f"FDR at {_ABOVE}": Ratio((above & ~truth).sum(1), above.sum(1)),
            f"power at {_ABOVE}": Ratio((above & truth).sum(1), truth.sum()),
        },
    }


def estimate_scores(coef: Any, effects: Any) -> dict[str, Any]:
    """Score the coefficients. A negative bias is shrinkage of the true effects toward zero."""
    error = coef - effects
    return {
        "bias": Ratio((jnp.sign(effects) * error).sum(), (effects != 0).sum()),
        "squared error": (error**2).sum(),
    }
