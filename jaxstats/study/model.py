"""What the engine runs: functions that simulate, fit and score one replicate."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

INPUTS = "data", "X", "y", "key", "rng"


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
class DeclaredFunction:
    """A function that is known by its declaration, which is the same on every machine."""

    function: Callable[..., Any]
    fingerprint: str

    def __call__(self, *arguments: Any) -> Any:
        """Call it."""
        return self.function(*arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """`fit(data)` gives a result, and `score(data, result)` a dictionary of scores.

    A score is an array to average, a `Ratio`, a `Median`, a `Quantile` or a `PooledMedian`.

    Args:
        fit: A function of one data set, or of the `inputs`. Pure JAX, unless `host` is set.
        score: One of that data set and the result.
        published: Figures from elsewhere, to print beside the method's own.
        inputs: What `fit` takes, in order, out of "data", the raw "X" and "y", a JAX random
            "key", and on the host a NumPy generator, "rng".
        host: Run `fit` and `score` as plain Python on NumPy arrays, a replicate at a time. An
            exception in `fit` is then one failed fit.
        fallback: The result to score after an exception. Default: the statistics leave that
            replicate out.
        status: A function from the result to a `jaxstats.Status`, which is counted. Default:
            the status of a result from `jaxstats.core`, and else `OK`.
    """

    fit: Callable[..., Any]
    score: Callable[[Any, Any], Mapping[str, Any]]
    published: Published = Published()
    _: dataclasses.KW_ONLY
    inputs: Sequence[str] = ("data",)
    host: bool = False
    fallback: Any = None
    status: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(self.inputs))
        if not set(self.inputs) <= set(INPUTS):
            raise ValueError(f"inputs: list some of {', '.join(INPUTS)}, got {self.inputs}.")
        if "rng" in self.inputs and not self.host:
            raise ValueError('inputs: "rng" is for a method on the host. In JAX, take "key".')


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
        rows: A pure JAX function from a data set to its X and y, for methods that ask for them.
    """

    simulate: Callable[[jax.Array], Any]
    methods: Mapping[str, Method]
    label: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    identity: str | None = None
    facts: Mapping[str, float] = dataclasses.field(default_factory=dict)
    correlation: Any = None
    rows: Callable[[Any], tuple[Any, Any]] | None = None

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

    def with_methods(
        self, methods: Mapping[str, Method] | Callable[[Condition], Mapping[str, Method]]
    ) -> "Study":
        """Return the study with more methods in every condition.

        Args:
            methods: By name, or a function that returns them for a condition.
        """

        def extended(condition: Condition) -> Mapping[str, Method]:
            more = methods(condition) if callable(methods) else methods
            return _joined("method", condition.methods, more)

        return self._with([dataclasses.replace(c, methods=extended(c)) for c in self.conditions])

    def with_scores(
        self, score: Callable[[Any, Any], Mapping[str, Any]], methods: Sequence[str] | None = None
    ) -> "Study":
        """Return the study with more scores.

        Args:
            score: A function of a data set and a method's result, like a `Method`'s own.
            methods: The names of those to score. Default: all.
        """
        known = dict.fromkeys(name for each in self.conditions for name in each.methods)
        names = [methods] if isinstance(methods, str) else known if methods is None else methods
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"No method is called {unknown[0]!r}. They are: {', '.join(known)}.")

        def extended(method: Method) -> Method:
            own = method.score
            return dataclasses.replace(
                method, score=lambda *given: _joined("score", own(*given), score(*given))
            )

        return self._with(
            [
                dataclasses.replace(
                    each,
                    methods={n: extended(m) if n in names else m for n, m in each.methods.items()},
                )
                for each in self.conditions
            ]
        )

    def with_conditions(self, conditions: Sequence[Condition]) -> "Study":
        """Return the study with more conditions.

        Args:
            conditions: Each with a new label.
        """
        return self._with([*self.conditions, *conditions])

    def _with(self, conditions: list[Condition]) -> "Study":
        return dataclasses.replace(self, conditions=tuple(conditions), declaration=None)


def _joined(what: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    if taken := [name for name in new if name in old]:
        raise ValueError(f"The study already has a {what} called {taken[0]!r}. Use another name.")
    return {**old, **new}
