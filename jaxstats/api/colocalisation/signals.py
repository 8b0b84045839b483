"""The everyday `coloc`: take each trait's signals, and match their variants by label."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstats import core
from jaxstats.api.arrays import Array, Data, as_array, finite_array, refuse_tracer, require_length
from jaxstats.api.colocalisation.pairs import Matching, Settings, Signals, compare
from jaxstats.api.labels import labels_of, listing
from jaxstats.api.susie.fit import SusieFit, SusieFits
from jaxstats.core.docstrings import explained_by

type _Trait = SusieFit | pd.DataFrame | pd.Series[Any]
_NULL = "null"  # R's name for the place of no effect
_LARGEST = 1e300  # so that two log Bayes factors can be added


@explained_by(core.coloc)
def coloc(
    first: _Trait,
    second: _Trait,
    p1: float = 1e-4,
    p2: float = 1e-4,
    p12: float = 5e-6,
    *,
    prior_weights1: Data | None = None,
    prior_weights2: Data | None = None,
    min_overlap: float = 0.5,
) -> pd.DataFrame:
    """Ask of each pair of two traits' signals whether one variant causes both.

    Variants match by label. The traits' samples must be independent.

    Args:
        first: A fit with labels, whose signals are its effects that have a credible set. Or
            natural log Bayes factors, with variants as the index and a column for each signal.
            NaN marks a variant that a signal lacks.
        second: The same for the other trait.
        prior_weights1: How likely each of the first's variants is to affect it, as a Series or
            in their order. A fit does not remember its own. Default: equal.
        min_overlap: The share of each signal's posterior that must lie on variants that both
            have. A pair with less has a `reason` and no probabilities. Default: 0.5.

    Returns:
        A row for each pair: `signal1` and `signal2` (a fit's effect, or a column's name); `H0`
        to `H4`, of which H3 is for two variants and H4 for one; `lead1` and `lead2`; the likeliest
        `shared` variant and its `shared_probability`; `same_direction`, for fits that count the
        same alleles; the number of common `variants`; `overlap1` and `overlap2`; and `reason`.

    >>> first = pd.Series({"rs1": 0.0, "rs2": 12.0, "rs3": 1.0})
    >>> coloc(first, first[::-1])[["H4", "shared"]].round(3)
        H4 shared
    0  1.0    rs2
    """
    settings = Settings(p1, p2, p12, min_overlap)
    labels1, one = _signals("first", first, "prior_weights1", prior_weights1)
    labels2, other = _signals("second", second, "prior_weights2", prior_weights2)
    if _only_numbered(labels1) and _only_numbered(labels2) and len(labels1) != len(labels2):
        raise ValueError(
            "first and second differ in length, and their rows are only numbered. "
            "Give both the variants' names as their index."
        )
    matching = Matching(labels1.get_indexer(labels2), np.ones(len(labels2)))
    columns, _ = compare(one, other, matching, settings)
    columns["same_direction"] = pd.array(columns["same_direction"], "boolean")
    return pd.DataFrame(columns, copy=False)


def _signals(name: str, trait: Any, weights_name: str, weights: Any) -> tuple[Any, Signals]:
    refuse_tracer(name, trait)
    if isinstance(trait, SusieFits):
        raise ValueError(f"{name} holds the fits of {len(trait)} traits. Pass one, like {name}[0].")
    labels = trait.names if isinstance(trait, SusieFit) else labels_of(trait)
    if labels is None:
        raise ValueError(
            f"{name} has no labels to match its variants by. Fit pandas input or an "
            "LD(R, names), or pass a DataFrame of log Bayes factors with the variants as its index."
        )
    _require_unique(name, labels)
    if isinstance(trait, SusieFit):
        signals = _of_fit(name, trait)
    else:
        labels, signals = _of_table(name, trait)
    if weights is not None:
        signals = signals._replace(weights=_weights(weights_name, weights, labels, name))
    return labels, signals


def _of_fit(name: str, fit: SusieFit) -> Signals:
    if fit.status > core.Status.NOT_CONVERGED:
        raise ValueError(f"{name} is a fit that failed: {fit.reason}.")
    effects, p = np.array([found.effect for found in fit.sets], int), len(fit.pip)
    lbf = fit.lbf_variable[effects, :p]
    lbf[:, fit.excluded] = np.nan
    return Signals(effects, fit.names.to_numpy(), lbf, np.sign(fit.mu[effects, :p]))


def _of_table(name: str, table: Any) -> tuple[Any, Signals]:
    labels = table.index
    names: Any = (
        table.columns if table.ndim == 2 else pd.Index([0 if table.name is None else table.name])
    )
    if not len(names):
        return labels, Signals(names.to_numpy(), labels.to_numpy(), np.zeros((0, len(labels))))
    lbf = as_array(name, table, 1, 2).reshape(len(labels), -1).T
    if (np.abs(lbf) > _LARGEST).any():
        raise ValueError(
            f"{name} has infinite or huge values. Pass the logarithms of the Bayes factors, "
            "with NaN for an absent variant."
        )
    if labels.nlevels == 1 and _NULL in labels:
        null = labels == _NULL
        labels, lbf = labels[~null], lbf[:, ~null] - lbf[:, null]
    if (empty := np.isnan(lbf).all(1)).any():
        raise ValueError(f"{name} has only NaN for {listing(names[empty])}. Drop such signals.")
    return labels, Signals(names.to_numpy(), labels.to_numpy(), lbf)


def _weights(name: str, weights: Any, labels: Any, owner: str) -> Array:
    if (own := labels_of(weights)) is not None:
        _require_unique(name, own)
        if len(missing := labels.difference(own, sort=False)):
            raise ValueError(
                f"{name} lacks {listing(missing)}. Give each of {owner}'s variants one."
            )
        weights = weights.reindex(labels)
    values = finite_array(name, weights, 1)
    require_length(name, values, len(labels), f"variants of {owner}")
    if (values < 0).any() or not values.any():
        raise ValueError(f"{name} must not be negative, and some must be positive.")
    return np.asarray(values / values.max())


def _require_unique(name: str, labels: Any) -> None:
    if not labels.is_unique:
        repeated = listing(labels[labels.duplicated()].unique())
        raise ValueError(f"{name} repeats {repeated}. Give each variant a label of its own.")
    if labels.nlevels == 1 and labels.hasnans:
        raise ValueError(f"{name} has a variant whose label is missing. Name it, or drop it.")


def _only_numbered(labels: Any) -> bool:
    numbers = pd.RangeIndex(len(labels))
    return isinstance(labels, pd.RangeIndex) and labels.name is None and labels.equals(numbers)
