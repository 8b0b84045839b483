"""Keep pandas labels, and match labelled inputs by label. Never imports pandas itself."""

from collections.abc import Sequence
from typing import Any

from jaxstats.api.arrays import Array

Labels = Any  # a pandas Index, or None for an input without labels


def labels_of(value: Any, axis: int = 0) -> Labels:
    """Return the labels along one axis of a pandas object."""
    return value.axes[axis] if hasattr(value, "iloc") and axis < value.ndim else None


def align(name: str, value: Any, labels: Labels, owner: str, axis: int = 0) -> Any:
    """Put a labelled value in the order of `labels`, which belong to `owner`."""
    own = labels_of(value, axis)
    if own is None or labels is None or own.equals(labels):
        return value
    for holder, index in ((name, own), (owner, labels)):
        if not index.is_unique:
            raise ValueError(
                f"{name} and {owner} cannot be matched by label: {holder} repeats "
                f"{listing(index[index.duplicated()].unique())}. Make the labels unique."
            )
    missing, extra = labels.difference(own, sort=False), own.difference(labels, sort=False)
    if len(missing) or len(extra):
        lacking, absent = (name, missing) if len(missing) else (owner, extra)
        raise ValueError(
            f"The labels of {name} and {owner} differ: {lacking} lacks {listing(absent)}. "
            "Select the labels they share, or pass plain arrays to match by position."
        )
    return value.take(own.get_indexer(labels), axis=axis)


def relabel(values: Array, like: Any) -> Any:
    """Give values the labels of the input they came from, if it had any."""
    if labels_of(like) is None:
        return values
    if values.ndim == 1:
        return type(like)(values, index=like.index, name=like.name)
    return type(like)(values, index=like.index, columns=like.columns)


def listing(items: Sequence[Any] | Array, most: int = 5) -> str:
    """List the first few items for a message."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def describe(variables: Sequence[int] | Array, names: Labels) -> str:
    """Name variables for a message: by label, or else by index."""
    named = listing(variables if names is None else names[variables])
    return f"variable{'s' * (len(variables) > 1)} {named}" + " (from 0)" * (names is None)
