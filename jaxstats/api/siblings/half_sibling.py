"""The everyday `half_sibling`."""

import inspect
import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstats import core
from jaxstats.api.arrays import Array
from jaxstats.api.failures import REASONS, check_status
from jaxstats.api.labels import labels_of, listing, relabel
from jaxstats.api.siblings.checks import checked
from jaxstats.api.siblings.covariates import encode, warn_of_lost_effects
from jaxstats.api.siblings.derived import find_relations
from jaxstats.api.siblings.fit import HalfSiblingFit
from jaxstats.api.siblings.leak import refuse_leak
from jaxstats.api.siblings.padding import suited_threads
from jaxstats.core import Status

_LEAK_CHECKED = 100  # targets at most: more are not the stars of one image
_NOTHING_LEFT = 1e-4  # of a series' sd


def half_sibling[Measured: ArrayLike](
    Y: Measured,
    siblings: ArrayLike | None = None,
    *,
    method: str = "crossfit",
    family: str = "gaussian",
    groups: Mapping[Any, Hashable] | Sequence[Hashable] | ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    min_distance: float | None = None,
    mask: ArrayLike | None = None,
    protect: ArrayLike | None = None,
    shared: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    robust: bool | None = None,
    penalty: float | None = None,
    components: int | None = None,
    lags: int = 0,
    folds: int | None = None,
    check_leak: bool = True,
) -> HalfSiblingFit[Measured]:
    """Remove the noise that series share. NaN marks a missing value.

    pandas inputs are matched by label, and the results keep the labels.

    Args:
        {the model's arguments}
        check_leak: Refuse separate siblings that seem to carry the target's own signal.

    >>> rng = np.random.default_rng(1)
    >>> Y = rng.normal(size=(100, 8)) + 10 * rng.normal(size=(100, 1))
    >>> bool(half_sibling(Y).signal.std() < 1.5)
    True
    """
    options = dict(locals())
    return fit_series(options.pop("Y"), options.pop("siblings"), **options)


def fit_series(
    Y: Any,
    siblings: Any = None,
    *,
    check_leak: bool = True,
    extras: Sequence[str] = (),
    **options: Any,
) -> HalfSiblingFit[Any]:
    """Do the work of `half_sibling`. The `extras` come from this fit, and so need no other."""
    options = {name: value for name, value in options.items() if value is not None}
    arguments = checked(Y, siblings, options)
    with suited_threads(arguments):  # once for both, since setting them takes a while
        relations = find_relations(arguments, labels_of(Y, 1), labels_of(siblings, 1))
        result = relations.fit(arguments | {"extras": extras})
    covariates = {
        name: encode(name, options[name], labels_of(Y), len(result.noise))
        for name in {"protect", "shared"} & options.keys()
    }
    targets, noise = (x.reshape(len(x), -1) for x in (arguments["Y"], result.noise))
    names = labels_of(Y, 1)
    names = np.arange(targets.shape[1]) if names is None else names
    _report(np.ravel(result.series_status), targets, noise, names)
    if "protect" in covariates:
        warn_of_lost_effects(arguments, result.signal, covariates["protect"].names)
    if check_leak and siblings is not None and len(names) <= _LEAK_CHECKED:
        usable = np.broadcast_to(
            arguments.get("allowed", True), (len(names), arguments["siblings"].shape[1])
        )
        for j in range(len(names)):
            refuse_leak(targets[:, j], noise[:, j], arguments["siblings"][:, usable[j]])
    chosen = result.penalty
    return HalfSiblingFit(
        relabel(result.signal, Y),
        relabel(result.noise.copy(), Y),
        (np.full(result.series_status.shape, np.nan) if chosen is None else chosen)[()],
        result.coef,
        None if result.intercept is None else result.intercept[()],
        result.series_status[()],
        arguments,
        result.noise,
        labels_of(siblings, 1),
        covariates,
        relations,
        dict.fromkeys(extras, result),
    )


def _explain_arguments() -> None:
    """Complete the docstring from the core's, unless Python has dropped docstrings."""
    if found := re.search(
        r"Args:\s+(.*?)\s+new_rows:", inspect.getdoc(core.half_sibling) or "", re.S
    ):
        own = inspect.getdoc(half_sibling) or ""
        half_sibling.__doc__ = own.replace("{the model's arguments}", found[1])


_explain_arguments()


def _report(statuses: Array, targets: Array, noise: Array, names: Any) -> None:
    """Raise if the fit failed, and warn of any values that it could not correct."""
    sparse = statuses == Status.TOO_FEW_POINTS  # a few such series shouldn't stop the rest
    check_status("half_sibling", statuses[0] if sparse.all() else statuses[~sparse].max())
    lost = np.isnan(noise) & ~np.isnan(targets)
    notes = []
    if (emptied := sparse & lost.any(0)).any():
        notes.append(
            f"series {listing(names[emptied])} became NaN: {REASONS[Status.TOO_FEW_POINTS]}."
        )
    if lost[:, ~sparse].any():
        rows = np.flatnonzero(lost[:, ~sparse].any(1))
        notes.append(
            f"{lost[:, ~sparse].sum()} value(s) became NaN, because no sibling was observed in "
            f"their rows (from 0): {listing(rows)}."
        )
    left, before = (np.fmax.reduce(x) - np.fmin.reduce(x) for x in (targets - noise, targets))
    if (erased := left < _NOTHING_LEFT * before).any():
        notes.append(
            f"nothing is left of series {listing(names[erased])}, which the others determine. "
            "If it is a sum or mean of them, drop it."
        )
    for note in notes:
        warnings.warn(f"half_sibling: {note}", stacklevel=4)
