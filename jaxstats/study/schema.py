"""The parts of a declaration, and errors that name the field at fault."""

import abc
import contextlib
import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import pydantic

from jaxstats.study.model import Method, Published


class Declared(pydantic.BaseModel):
    """A table of a declaration. Unknown keys are errors."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True
    )


class PublishedTable(Declared):
    """`[methods.NAME.published]`."""

    source: str = pydantic.Field(min_length=1)
    replicates: pydantic.PositiveInt
    counts: dict[str, pydantic.NonNegativeInt] = {}
    values: dict[str, float] = {}


class MethodTable(Declared, abc.ABC):
    """`[methods.NAME]`. Subclasses add their own keys, and the functions to fit and score."""

    model: str
    published: PublishedTable | None = None

    def check(self, data: Any) -> None:
        """Raise a ValueError, starting with the key, if this method cannot fit such data."""

    @abc.abstractmethod
    def fit(self, data: Any, sample: Any) -> Any:
        """Fit one sample of the declared data."""

    @abc.abstractmethod
    def score(self, data: Any, sample: Any, result: Any) -> dict[str, Any]:
        """Score that fit."""

    def build(self, data: Any) -> Method:
        """Bind the method to the declared data."""
        self.check(data)
        return Method(
            lambda sample: self.fit(data, sample),
            lambda sample, result: self.score(data, sample, result),
            Published(**dict(self.published or {})),
        )


class Simulator(NamedTuple):
    """A function from a key to one sample, and what to report about the data."""

    simulate: Callable[[jax.Array], Any]
    facts: Mapping[str, float] = {}
    correlation: Any = None  # or any covariance matrix
    rows: Callable[[Any], tuple[Any, Any]] | None = None  # from a sample to its X and y


class DataTable(Declared, abc.ABC):
    """`[data]`. Subclasses add their own keys and name the methods that suit them."""

    METHODS: ClassVar[Mapping[str, type[MethodTable]]]
    kind: str

    @abc.abstractmethod
    def build(self) -> Simulator:
        """Check what the keys say together, and return the simulator."""


@contextlib.contextmanager
def inside(table: str) -> Iterator[None]:
    """Prefix errors, which start with a key, with the table that holds it."""
    try:
        yield
    except ValueError as error:
        raise ValueError("\n".join(table + line for line in str(error).splitlines())) from None


def parse[D: Declared](schema: type[D], table: Mapping[str, Any]) -> D:
    """Validate a table, with one line for each faulty key."""
    try:
        return schema.model_validate(table)
    except pydantic.ValidationError as error:
        faults = error.errors()
    # A misspelt key also leaves the right one missing, which would only distract.
    faults = [fault for fault in faults if fault["type"] == "extra_forbidden"] or faults
    lines = []
    for fault in faults:
        *parents, key = fault["loc"]
        message = fault["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if fault["type"] == "extra_forbidden":
            message = "unknown key." + ("" if parents else f" {suggest(key, schema.model_fields)}")
        elif fault["type"] == "literal_error":
            message = f"{fault['input']!r} is unknown. {message}"
        path = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]
        )
        lines.append(f"{path[1:]}: {message}")
    raise ValueError("\n".join(lines))


def parse_variant[D: Declared](
    key: str, schemas: Mapping[str, type[D]], table: Mapping[str, Any]
) -> D:
    """Validate a table whose schema depends on one of its keys."""
    choice = table.get(key)
    if not isinstance(choice, str) or choice not in schemas:
        fault = "missing" if choice is None else f"{choice!r} is unknown"
        raise ValueError(f"{key}: {fault}. {suggest(choice or '', schemas)}")
    return parse(schemas[choice], table)


def suggest(word: Any, choices: Iterable[str]) -> str:
    """Name the closest choice, or all of them."""
    close = difflib.get_close_matches(str(word).lower(), list(choices), 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
