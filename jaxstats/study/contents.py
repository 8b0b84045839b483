"""What a study's folder holds, and what it lacks of a study that has grown.

The manifest's `groups` give, for each folder of chunks, hashes of its data and of each method's
fit and scores. A chunk counts only where those match, so old and new are never mixed.
"""

import collections
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from jaxstats.runner.store import Store
from jaxstats.study.chunks import Stretch, stretches
from jaxstats.study.fingerprint import digest
from jaxstats.study.model import describe
from jaxstats.study.replicates import Replicates, stream_name


class Held(TypedDict):
    """A condition, and some or all of its methods."""

    label: dict[str, Any]
    data: str
    methods: dict[str, list[str]]  # the hashes of each one's fit and scores


def fingerprints(conditions: Iterable[Replicates]) -> list[Held]:
    """Hash each condition's data and methods."""
    return [
        Held(
            label=dict(each.condition.label),
            data=digest(stream_name(each.condition).encode(), each.data_fingerprint()),
            methods={name: each.method_fingerprints(name) for name in each.condition.methods},
        )
        for each in conditions
    ]


def open_folder(folder: Path) -> Store:
    """Open a stored study, with its manifest in today's format."""
    store = Store(folder, "study")
    manifest = store.manifest
    if "outline" not in manifest:
        raise ValueError(f"{folder} has no replicates. Repeat the run's command.")
    if manifest["format"] == 1:  # a group for each condition, with all its methods
        manifest["input_files"] = manifest["identity"]["input file"]
        manifest["wanted"] = [
            Held(label=each["label"], data=str(place), methods={m: [] for m in each["published"]})
            for place, each in enumerate(manifest["outline"]["conditions"])
        ]
    return store


def plan(
    store: Store, wanted: list[Held], replicates: int
) -> tuple[dict[str, Held], list[list[Stretch]]]:
    """Return the groups that the folder needs, and each condition's stretches."""
    groups: dict[str, Held] = dict(store.manifest.get("groups", {}))
    _refuse_changes(store, [held for name, held in groups.items() if store.paths(name)], wanted)
    by_data, planned, checked = _by_data(groups), [], set[str]()
    for place, condition in enumerate(wanted):
        own = by_data[condition["data"]]
        for name in own.keys() - checked:
            store.set_damaged_aside(name)
            checked.add(name)
        found = stretches(_files(store, own, condition), replicates)
        if found[-1].stop > replicates:
            raise ValueError(
                f"The folder already holds more than {replicates:,} replicates. "
                "Ask for at least as many as before, or use another folder."
            )
        for index, part in enumerate(found):
            if part.lacking:
                methods = {name: condition["methods"][name] for name in part.lacking}
                group = next((name for name in own if own[name]["methods"] == methods), None)
                group = group or _free_name(place, groups)
                own[group] = groups.setdefault(group, condition | {"methods": methods})
                found[index] = part._replace(group=group)
        planned.append(found)
    return groups, planned


def unbroken(store: Store, place: int) -> list[Stretch]:
    """Return a condition's stretches from replicate 0, as far as every method has them."""
    condition = store.manifest["wanted"][place]
    groups = store.manifest.get("groups", {_first_name(place): condition})
    own = {name: held for name, held in groups.items() if held["data"] == condition["data"]}
    found = stretches(_files(store, own, condition))
    whole = list(itertools.takewhile(lambda part: not part.lacking, found))
    if any(not part.lacking for part in found[len(whole) :]):
        gap = found[len(whole)]
        raise ValueError(
            f"Condition {place + 1} in {store.folder} lacks replicates {gap.start:,} to "
            f"{gap.stop - 1:,}. Repeat the run's command to compute them."
        )
    return whole


def _files(store: Store, groups: Mapping[str, Held], condition: Held) -> dict[str, list[Path]]:
    paths = {name: store.paths(name).values() for name in groups}
    return {
        method: [
            path
            for name, held in groups.items()
            if held["methods"].get(method) == hashes
            for path in paths[name]
        ]
        for method, hashes in condition["methods"].items()
    }


def _refuse_changes(store: Store, stored: list[Held], wanted: list[Held]) -> None:
    """A name in a folder keeps its meaning. Only scores are computed again when they change."""

    def refuse(what: str, remedy: str = "") -> ValueError:
        return ValueError(
            f"{store.folder} holds results for another declaration of {what}. "
            f"Use another folder{remedy}."
        )

    fits = {
        (describe(held["label"]), held["data"], name): fit
        for held in stored
        for name, (fit, _) in held["methods"].items()
    }
    known = {held["data"] for held in stored}
    labels = {describe(held["label"]) for held in stored}
    for condition in wanted:
        label = describe(condition["label"])
        if condition["data"] not in known and label in labels:
            raise refuse(f"the data or their input file{f' at {label}' if label else ''}")
        for name, (fit, _) in condition["methods"].items():
            if fits.get((label, condition["data"], name), fit) != fit:
                raise refuse(f"the method {name}", ", or give the changed method a new name")
    if known and known.isdisjoint(condition["data"] for condition in wanted):
        raise refuse("every condition")


def _by_data(groups: Mapping[str, Held]) -> dict[str, dict[str, Held]]:
    found: dict[str, dict[str, Held]] = collections.defaultdict(dict)
    for name, held in groups.items():
        found[held["data"]][name] = held
    return found


def _first_name(place: int) -> str:
    return f"condition-{place + 1}"


def _free_name(place: int, taken: Mapping[str, Held]) -> str:
    later = (f"{_first_name(place)}-part-{part}" for part in itertools.count(2))
    return next(name for name in itertools.chain([_first_name(place)], later) if name not in taken)
