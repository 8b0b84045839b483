"""What the engine runs: pure JAX functions that simulate, fit and score one replicate."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax


def describe(label: Mapping[str, Any], equals: str = " = ") -> str:
    """Write a condition's label, or a point of a grid, with its values as TOML has them."""
    written = {k: v if isinstance(v, str) else json.dumps(v) for k, v in label.items()}
    return ", ".join(v if k == "condition" else f"{k}{equals}{v}" for k, v in written.items())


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

    A score is an array to average, a `Ratio` or a `Median`. A result's `status`, if it has
    one, is a `jaxstats.Status` and is counted.

    Args:
        fit: A pure JAX function of one data set.
        score: One of that data set and the result.
        published: Figures from elsewhere, to print beside the method's own.
    """

    fit: Callable[[Any], Any]
    score: Callable[[Any, Any], Mapping[str, Any]]
    published: Published = Published()


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    """`simulate(key)` draws one data set, which all the methods see.

    Args:
        simulate: A pure JAX function of a random key.
        methods: By the names that the tables show.
        label: What sets this condition apart, by name.
        identity: Names the random stream. Default: the label does.
        facts: Numbers to report, by name.
        correlation: A correlation or covariance matrix for the report to draw.
    """

    simulate: Callable[[jax.Array], Any]
    methods: Mapping[str, Method]
    label: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    identity: str | None = None
    facts: Mapping[str, float] = dataclasses.field(default_factory=dict)
    correlation: Any = None

    def __post_init__(self) -> None:
        if not self.methods or not all(isinstance(m, Method) for m in self.methods.values()):
            raise TypeError("methods must map at least one name to a jaxstats.Method.")
        plain = {
            key: getattr(value, "tolist", lambda v=value: v)() for key, value in self.label.items()
        }
        object.__setattr__(self, "label", json.loads(json.dumps(plain, default=str)))


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Conditions to run, with the default number of replicates and seed.

    Args:
        name: For the tables and the progress bar.
        conditions: Each with a different label.
        title: For the report.
        replicates: For each condition, unless the run asks for another number.
        seed: Likewise.
        baseline: The method that the others are compared with, pair by pair.
        declaration: The TOML table, where it was read from one.
        inputs: The SHA-256 of each file that this names.
        folder: Which those names are relative to.
    """

    name: str
    conditions: Sequence[Condition]
    title: str = ""
    replicates: int = 10_000
    seed: int = 1
    baseline: str | None = None
    declaration: Mapping[str, Any] | None = None
    inputs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    folder: str | None = None

    def __post_init__(self) -> None:
        labels = {json.dumps(each.label, sort_keys=True) for each in self.conditions}
        if not labels or len(labels) < len(self.conditions):
            raise ValueError(
                "A study needs at least one condition, and a different label for each."
            )
