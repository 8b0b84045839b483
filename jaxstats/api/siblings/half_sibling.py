"""The everyday `half_sibling`."""

import warnings
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.failures import REASONS, check_status
from jaxstats.api.labels import labels_of, listing, relabel
from jaxstats.api.siblings.checks import checked
from jaxstats.api.siblings.fit import HalfSiblingFit, run_core
from jaxstats.api.siblings.leak import refuse_leak
from jaxstats.core import Status

_LEAK_CHECKED = 100  # targets at most: more are not the stars of one image
_NOTHING_LEFT = 1e-4  # of a series' sd


def half_sibling(
    Y: Any,
    siblings: Any = None,
    *,
    method: str = "crossfit",
    groups: Any = None,
    allowed: Any = None,
    positions: Any = None,
    min_distance: float | None = None,
    mask: Any = None,
    protect: Any = None,
    weights: Any = None,
    robust: bool | None = None,
    penalty: float | None = None,
    components: int | None = None,
    lags: int = 0,
    folds: int | None = None,
    check_leak: bool = True,
) -> HalfSiblingFit:
    """Remove the noise that series share. Takes the arguments of `jaxstats.core.half_sibling`.

    With `check_leak`, it refuses separate siblings that seem to carry the target's own signal.

    >>> rng = np.random.default_rng(1)
    >>> Y = rng.normal(size=(100, 8)) + 10 * rng.normal(size=(100, 1))
    >>> bool(half_sibling(Y).signal.std() < 1.5)
    True
    """
    options = {name: value for name, value in locals().items() if value is not None}
    for name in ("Y", "siblings", "check_leak"):
        options.pop(name, None)
    arguments = checked(Y, siblings, options)
    result = run_core(arguments)
    targets, noise = (x.reshape(len(x), -1) for x in (arguments["Y"], result.noise))
    names = labels_of(Y, 1)
    names = np.arange(targets.shape[1]) if names is None else names
    _report(np.ravel(result.series_status), targets, noise, names)
    if check_leak and siblings is not None and len(names) <= _LEAK_CHECKED:
        usable = np.broadcast_to(
            arguments.get("allowed", True), (len(names), arguments["siblings"].shape[1])
        )
        for target, removed, chosen in zip(targets.T, noise.T, usable, strict=True):
            refuse_leak(target, removed, arguments["siblings"][:, chosen])
    return HalfSiblingFit(
        relabel(result.signal, Y),
        relabel(result.noise.copy(), Y),
        result.penalty[()],
        result.coef,
        None if result.intercept is None else result.intercept[()],
        result.series_status[()],
        arguments,
        result.noise,
        labels_of(siblings, 1),
    )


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
            f"nothing is left of series {listing(names[erased])}. If a sibling is a copy, "
            "sum or mean of others, drop it."
        )
    for note in notes:
        warnings.warn(f"half_sibling: {note}", stacklevel=3)
