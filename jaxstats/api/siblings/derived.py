"""Keep series that were made from others out of the fit, where they would erase their sources."""

import dataclasses
import graphlib
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.labels import Labels, listing
from jaxstats.api.siblings import dependence
from jaxstats.api.siblings.exactness import Dependence
from jaxstats.api.siblings.padding import run_core
from jaxstats.runner.blas import blas_threads


@dataclasses.dataclass(frozen=True)
class Relations:
    """The columns that are left out of the fit. Those of Y follow the ones they were made from."""

    # Each made column is a weighted sum of its sources.
    made: dict[int, Dependence] = dataclasses.field(default_factory=dict)
    dropped: tuple[int, ...] = ()  # columns of the separate siblings

    def fit(self, arguments: Mapping[str, Any]) -> Any:
        """Return the core's result, with every column of Y."""
        if not self.made and not self.dropped:
            return run_core(arguments)
        name = "siblings" if self.dropped else "Y"
        kept = np.delete(np.arange(arguments[name].shape[1]), [*self.made, *self.dropped])
        result = run_core({**arguments, **_only(kept, name, arguments)})
        if result.coef is not None:
            coef = np.zeros((arguments[name].shape[1], *result.coef.shape[1:]))
            coef[kept] = result.coef
            result = dataclasses.replace(result, coef=coef)
        return result if self.dropped else self._widen(result, kept, arguments)

    def follow(self, values: Array, power: int = 1) -> Array:
        """Set each made column to the sum of its sources, or with a `power` of 2 to its error."""
        values = values.copy() if self.made else values
        for column, (sources, weights) in reversed(self.made.items()):
            terms = values[..., sources] * weights
            values[..., column] = (
                terms.sum(-1) if power == 1 else np.hypot.reduce(np.abs(terms), -1)
            )
        return values

    def _widen(self, result: Any, kept: Array, arguments: Mapping[str, Any]) -> Any:
        Y = arguments["Y"]
        nearest = np.zeros(Y.shape[1], int)
        nearest[kept] = np.arange(len(kept))
        for column, (sources, _) in reversed(self.made.items()):
            nearest[column] = nearest[sources[0]]
        by_series = {name: value for name, value in vars(result).items() if "factors" not in name}
        wide = jax.tree.map(lambda x: x[..., nearest] if x.ndim else x, by_series)
        wide["noise"] = np.where(np.isnan(Y), np.nan, self.follow(wide["noise"]))
        wide["signal"] = Y - wide["noise"]
        if arguments.get("family") == "poisson":  # a rounded copy must not fall below zero
            wide["signal"] = np.maximum(wide["signal"], 0)
            wide["noise"] = Y - wide["signal"]
        if result.signal_se is not None:
            wide["signal_se"] = np.where(np.isnan(Y), np.nan, self.follow(wide["signal_se"], 2))
        if result.coef is not None:
            wide["coef"][:, list(self.made)] = wide["intercept"][list(self.made)] = np.nan
        if result.effects is not None:  # a copy has the same test, and a sum has none of its own
            for column, (sources, weights) in reversed(self.made.items()):
                size = 1 if arguments.get("family") == "poisson" else weights[0]
                factors = (size, abs(size), 1) if len(sources) == 1 else (np.nan,) * 3
                for values, factor in zip(vars(wide["effects"]).values(), factors, strict=True):
                    values[:, column] = values[:, sources[0]] * factor
        return dataclasses.replace(result, **wide)


def find_relations(arguments: Mapping[str, Any], names: Labels, sibling_names: Labels) -> Relations:
    """Say which columns are left out and why, or refuse if it is unclear which was made."""
    Y, siblings = arguments["Y"], arguments.get("siblings")
    targets = Y.size // len(Y)
    values = Y if siblings is None else np.column_stack([Y, siblings])

    def named(columns: Any) -> str:
        return listing([_name(j, targets, names, sibling_names) for j in columns], 12)

    made: dict[int, Dependence] = {}
    harmless: set[int] = set()

    def settle(found: Dependence) -> None:
        if not _links_siblings(found.columns, targets, arguments):
            harmless.add(found.columns[-1])
            return
        place = _made_from_the_rest(found, values)
        if siblings is None and len(found.columns) == 2:  # of two copies, the fuller one stays
            place = int(np.isnan(values[:, found.columns]).sum(0)[::-1].argmax() == 0)
        if place is None or (siblings is not None and found.columns[place] < targets):
            raise ValueError(
                f"One of {named(found.columns)} is computed from the others, so each would erase "
                "the others' signal. Drop the one that was not measured (--keep NAME), or if they "
                "are shares of a total, pass the amounts."
            )
        others = np.arange(len(found.columns)) != place
        weights = -found.weights[others] / found.weights[place]
        made[found.columns[place]] = Dependence(found.columns[others], weights)

    with blas_threads(1):
        while True:
            rest = np.delete(np.arange(values.shape[1]), [*made, *harmless])
            part = values[:, rest] if made or harmless else values
            related = list(dependence.copies(part)) or list(
                filter(None, [dependence.first_sum(part)])
            )
            if not related:
                break
            for columns, weights in related:
                if made.keys().isdisjoint(rest[columns]):
                    settle(Dependence(rest[columns], weights))
    if not made:
        return Relations()
    notes = [
        f"{named([column])} is {'a copy of' if len(sources) == 1 else 'made from'} {named(sources)}"
        for column, (sources, _) in made.items()
    ]
    if values.shape[1] - len(made) <= (1 if siblings is None else targets):
        raise ValueError(f"No sibling is left: {listing(notes)}. Add series that were measured.")
    warnings.warn(
        f"half_sibling: {listing(notes)}. As a sibling it would erase the signal, so it is left out"
        + (", and corrected through what it was made from." if siblings is None else "."),
        stacklevel=4,
    )
    if siblings is not None:
        return Relations(dropped=tuple(column - targets for column in made))
    return Relations(_sources_last(made))


def _sources_last(made: dict[int, Dependence]) -> dict[int, Dependence]:
    """Order the columns so that each comes before any made column that it depends on."""
    graph = {column: [j for j in sources if j in made] for column, (sources, _) in made.items()}
    return {
        column: made[column]
        for column in reversed([*graphlib.TopologicalSorter(graph).static_order()])
    }


def _name(column: int, targets: int, names: Labels, sibling_names: Labels) -> str:
    kind, labels, index = ("series", names, column)
    if column >= targets:
        kind, labels, index = ("sibling", sibling_names, column - targets)
    return f"{kind} {index}" if labels is None else repr(labels[index : index + 1].tolist()[0])


def _links_siblings(columns: Array, targets: int, arguments: Mapping[str, Any]) -> bool:
    """Say whether one of the columns would be predicted from another."""
    own = columns[columns < targets]
    others = columns[columns >= targets] - targets if "siblings" in arguments else own
    linked = (own[:, None] != others) | ("siblings" in arguments)
    if "groups" in arguments:
        linked &= arguments["groups"][own, None] != arguments["groups"][others]
    if "allowed" in arguments:
        linked &= arguments["allowed"][np.ix_(own, others)]
    if {"positions", "min_distance"} <= arguments.keys():
        places = arguments["positions"].reshape(targets, -1)
        linked &= (
            np.linalg.norm(places[own, None] - places[others], axis=2) >= arguments["min_distance"]
        )
    return bool(linked.any())


def _made_from_the_rest(found: Dependence, values: Array) -> int | None:
    """Return the place of the later of two copies, or of a sum or mean. Else it is unclear."""
    if len(found.columns) == 2:
        return 1
    positive = found.weights > 0
    alone = np.flatnonzero(positive if positive.sum() == 1 else ~positive)
    if len(alone) != 1:
        return None
    if len(found.columns) > 3:
        return int(alone[0])
    # a = b + d could as well be d = a - b. Whichever was made has the others' own variation.
    others = np.delete(np.arange(values.shape[1]), found.columns)[: len(values) // 4]
    known = values[:, [*found.columns, *others]]
    known = known[~np.isnan(known).any(1)]
    if not len(others) or len(known) < 2 * len(others):
        return None
    known = (known - known.mean(0)) * np.r_[found.weights, np.ones(len(others))]
    known /= np.abs(known[:, :3]).max()
    left = known[:, :3] - known[:, 3:] @ np.linalg.lstsq(known[:, 3:], known[:, :3])[0]
    return int(alone[0]) if (left**2).sum(0).argmax() == alone[0] else None


def _only(kept: Array, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that change when only some columns of `name` stay."""
    changed = {name: arguments[name][:, kept]}
    if "allowed" in arguments:
        allowed = arguments["allowed"][:, kept]
        changed["allowed"] = allowed[kept] if name == "Y" else allowed
    if name == "Y":
        changed |= {key: arguments[key][kept] for key in {"groups", "positions"} & arguments.keys()}
        by_cell = [key for key in ("mask", "weights") if np.ndim(arguments.get(key, 0)) == 2]
        changed |= {key: arguments[key][:, kept] for key in by_cell}
    return changed
