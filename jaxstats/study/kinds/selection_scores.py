"""How well sets, inclusion probabilities and coefficients match the true effects."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats import core
from jaxstats.study.scores import PooledMedian, Ratio

_EDGES = np.arange(11) / 10
_THRESHOLDS = np.array([0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
_FINE_THRESHOLDS = np.r_[0.001, 0.002, 0.005, np.arange(1, 100) / 100, 0.995, 0.999]
_IN_BINS = "PIP {" + "|".join(f"{a:g}–{b:g}" for a, b in itertools.pairwise(_EDGES)) + "}"

_OfCorrelations = Literal["purity", "median_purity", "mean_correlation"]
_OfSets = Literal["coverage", "power", "set_size", "median_set_size", _OfCorrelations]
_OfPips = Literal["mean_pip", "calibration", "power_fdr", "power_fdr_curve"]
_OfCoefficients = Literal["bias", "squared_error", "selected", "false_discovery_rate"]
Statistic = Literal[_OfSets, _OfPips, _OfCoefficients]
OF_SETS = get_args(_OfSets)
_NEEDS = {
    name: needed
    for needed, names in (("sets", _OfSets), ("pip", _OfPips), ("coef", _OfCoefficients))
    for name in get_args(names)
}
_USUAL = "coverage", "power", "set_size", "calibration", "power_fdr", "bias", "squared_error"


def selection_scores(
    effects: Any,
    *,
    pip: Any = None,
    sets: Any = None,
    coef: Any = None,
    statistics: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Score one fit as the built-in methods are scored, in JAX or on the host.

    Args:
        effects: The true coefficients, shape (p,). A built-in data set has them as `effects`.
        pip: Inclusion probabilities, shape (p,).
        sets: Credible sets: those of a `jaxstats.core` fit, a boolean array with a row for each,
            or on the host a list with the variables of each, numbered from 0.
        coef: Estimated coefficients, shape (p,). Without sets, power counts those that are not 0.
        statistics: Named as in a declaration. Default: those of coverage, power, set_size,
            calibration, power_fdr, bias and squared_error that the arguments allow.
    """
    effects = jnp.asarray(effects)
    given, truth = {"pip": pip, "sets": sets, "coef": coef}, effects != 0
    needs = _NEEDS | ({"power": "coef"} if sets is None and coef is not None else {})
    usual = [name for name in _USUAL if given[needs[name]] is not None]
    for name in ("pip", "coef"):
        if given[name] is not None and (shape := np.shape(given[name])) != truth.shape:
            raise ValueError(f"{name} must have the effects' shape, {truth.shape}, got {shape}.")
    scores: dict[str, Any] = {}
    for name in usual if statistics is None else statistics:
        if name not in needs:
            raise ValueError(f"There is no statistic {name!r}. Choose from: {', '.join(needs)}.")
        if given[needs[name]] is None:
            raise ValueError(f"The statistic {name} needs {needs[name]}. Pass it, or leave it out.")
        if name in get_args(_OfCorrelations) and not hasattr(sets, "purity"):
            raise ValueError(f"The statistic {name} needs the sets of a fit from jaxstats.core.")
        values = given[needs[name]]
        if needs[name] == "sets":
            found = _set_statistic(name, values, truth)
        else:
            found = _finite_or_nan(statistic_of(name, jnp.asarray(values), effects), values)
        scores |= found
    return without_repeats(scores)


def _finite_or_nan(scores: dict[str, Any], values: Any) -> dict[str, Any]:
    """A comparison with NaN is false, and would pass for a variable that was not selected."""
    finite = jnp.isfinite(jnp.asarray(values)).all()
    return {
        name: jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), s) for name, s in scores.items()
    }


def _set_statistic(name: str, sets: Any, truth: Any) -> dict[str, Any]:
    if isinstance(sets, core.CredibleSets):
        return set_statistic(name, sets, sets.valid, truth)
    members = sets
    if getattr(sets, "dtype", None) != np.dtype(bool):
        members = np.zeros((max(len(sets), 1), len(truth)), bool)
        for row, variables in zip(members, sets, strict=False):
            row[np.asarray(list(variables), int)] = True
    return {name.replace("_", " "): _of_members(members, members.any(1), truth)[name]}


def set_statistic(name: str, sets: core.CredibleSets, valid: Any, truth: Any) -> dict[str, Any]:
    """Return one statistic of the valid sets, under its printed name."""
    return {name.replace("_", " "): _of_sets(sets, valid, truth)[name]}


@jax.jit  # traced once for all the conditions of a grid
def _of_sets(sets: core.CredibleSets, valid: Any, truth: Any) -> dict[str, Any]:
    return _of_members(sets.members, valid, truth) | {
        "purity": Ratio(jnp.where(valid, sets.purity, 0).sum(), valid.sum()),
        "median_purity": PooledMedian(sets.purity, valid),
        "mean_correlation": Ratio(jnp.where(valid, sets.mean_purity, 0).sum(), valid.sum()),
    }


def _of_members(members: Any, valid: Any, truth: Any) -> dict[str, Any]:
    members, count = members & valid[:, None], valid.sum()
    return {
        "coverage": Ratio((members & truth).any(1).sum(), count),
        "power": Ratio((members.any(0) & truth).sum(), truth.sum()),
        "set_size": Ratio(members.sum(), count),
        "median_set_size": PooledMedian(members.sum(1), valid),
    }


def set_scores(sets: core.CredibleSets, truth: Any, failed: Any = False) -> dict[str, Ratio]:
    """Score the credible sets of one fit."""
    found = _of_sets(sets, sets.valid & jnp.logical_not(failed), truth)
    return {n.replace("_", " "): found[n] for n in ("coverage", "power", "set_size", "purity")}


def pooled_set_scores(sets: core.CredibleSets, truth: Any) -> dict[str, Ratio]:
    """Score the credible sets of many stacked fits together."""
    each = jax.vmap(set_scores)(sets, truth)
    return {name: Ratio(s.numerator.sum(), s.denominator.sum()) for name, s in each.items()}


def statistic_of(name: str, values: Any, effects: Any, failed: Any = False) -> dict[str, Any]:
    """Return one statistic of inclusion probabilities or coefficients."""
    truth = effects != 0
    if name in ("mean_pip", "selected"):
        return {"mean PIP of x{}": values} if name == "mean_pip" else {"x{} selected": values != 0}
    if name == "calibration":
        return _calibration(values, truth, failed)
    if name in ("power_fdr", "power_fdr_curve"):
        return _above(values, truth, _THRESHOLDS if name == "power_fdr" else _FINE_THRESHOLDS)
    printed = name.replace("_", " ")
    if name in ("bias", "squared_error"):
        return {printed: estimate_scores(values, effects)[printed]}
    return {printed: rates(values != 0, truth)[name == "power"]}


def rates(picked: Any, truth: Any) -> tuple[Ratio, Ratio]:
    """Return the false discovery rate and the power of a selection, or of each row of them."""
    false = Ratio((picked & ~truth).sum(-1), picked.sum(-1))
    return false, Ratio((picked & truth).sum(-1), truth.sum())


def without_repeats(scores: dict[str, Any]) -> dict[str, Any]:
    """Drop the ten thresholds where the whole curve is there."""
    whole = f"power at {_name_of(_FINE_THRESHOLDS)}" in scores
    return {k: v for k, v in scores.items() if not (whole and k.endswith(_name_of(_THRESHOLDS)))}


def _calibration(pip: Any, truth: Any, failed: Any) -> dict[str, Ratio]:
    bins = (pip[:, None] >= _EDGES[1:-1]).sum(1)
    within = (bins == np.arange(len(_EDGES) - 1)[:, None]) & jnp.logical_not(failed)
    return {
        f"mean PIP at {_IN_BINS}": Ratio((within * pip).sum(1), within.sum(1)),
        f"share causal at {_IN_BINS}": Ratio((within & truth).sum(1), within.sum(1)),
    }


def _above(pip: Any, truth: Any, thresholds: Any) -> dict[str, Ratio]:
    false, power = rates(pip >= thresholds[:, None], truth)
    return {f"FDR at {_name_of(thresholds)}": false, f"power at {_name_of(thresholds)}": power}


def _name_of(thresholds: Any) -> str:
    return "PIP ≥ {" + "|".join(f"{threshold:g}" for threshold in thresholds) + "}"


def estimate_scores(coef: Any, effects: Any) -> dict[str, Any]:
    """Score the coefficients. A negative bias is shrinkage of the true effects toward zero."""
    error = coef - effects
    return {
        "bias": Ratio((jnp.sign(effects) * error).sum(), (effects != 0).sum()),
        "squared error": (error**2).sum(),
    }
