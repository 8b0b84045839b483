"""What the engine runs: pure JAX functions that simulate, fit and score one replicate."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Published:
    """Figures from elsewhere, to print beside ours. Keys name statistics or set outcomes."""

    source: str = ""
    replicates: int = 1
    counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    values: Mapping[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """`fit(data)` gives a result, and `score(data, result)` a dictionary of scores.

    A result's `status`, if it has one, is a `jaxstats.core.Status` and is counted.
    """

    fit: Callable[[Any], Any]
    score: Callable[[Any, Any], Mapping[str, Any]]
    published: Published = Published()


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    """One way to draw data, and the methods that all see each draw."""

    simulate: Callable[[jax.Array], Any]
    methods: Mapping[str, Method]
    identity: str  # the content of the data's declaration, from which its random stream follows
    label: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    facts: Mapping[str, float] = dataclasses.field(default_factory=dict)  # to report, by name


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Conditions to run, with the default number of replicates and seed."""

    name: str
    title: str
    conditions: tuple[Condition, ...]
    replicates: int
    seed: int
    declaration: Mapping[str, Any]
