"""Read a TOML declaration into a study."""

import functools
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from jaxstats.runner.files import file_hash
from jaxstats.study.catalog import locate, read_toml
from jaxstats.study.kinds.ancestries import Ancestries
from jaxstats.study.kinds.annotated import AnnotatedLoci
from jaxstats.study.kinds.expression import ExpressionData
from jaxstats.study.kinds.fixed_design import FixedDesign
from jaxstats.study.kinds.reference_panel import ReferencePanel
from jaxstats.study.kinds.regression import RegressionData
from jaxstats.study.kinds.series import SeriesData
from jaxstats.study.kinds.traits import Traits
from jaxstats.study.model import Condition, Method, Study, describe
from jaxstats.study.schema import DataTable, Declared, inside, parse, parse_variant, suggest

KINDS: dict[str, type[DataTable]] = {
    "regression": RegressionData,
    "fixed_design": FixedDesign,
    "series": SeriesData,
    "expression": ExpressionData,
    "annotated_loci": AnnotatedLoci,
    "reference_panel": ReferencePanel,
    "ancestries": Ancestries,
    "traits": Traits,
}
_MOST_CONDITIONS, _MOST_METHODS = 10_000, 200
_DECISIVE = {"data", "conditions", "grid", "methods"}  # what the replicates depend on
# Names end up in CSV cells, where a leading symbol would start a formula.
_Name = Annotated[str, pydantic.StringConstraints(pattern=r"^\w[\w ,.()=+-]*$")]
Table = dict[str, Any]


class _Gridded(Declared):
    grid: dict[str, Annotated[list[Any], pydantic.Field(min_length=1)]] = {}

    def points(self, most: int) -> list[Table]:
        if (size := math.prod(map(len, self.grid.values()))) > most:
            raise ValueError(f"grid: {size:,} combinations, where {most:,} are the most. Split it.")
        for key, values in self.grid.items():
            if any(value in values[:i] for i, value in enumerate(values)):
                raise ValueError(f"grid.{key}: a value is listed twice. Keep one.")
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]


class _Declaration(_Gridded):
    format: Literal[1] = 1
    title: str = ""
    replicates: pydantic.PositiveInt = 10_000
    seed: pydantic.NonNegativeInt = 1
    baseline: str | None = None
    data: Table
    conditions: dict[_Name, Table] = {}
    methods: dict[_Name, Table] = pydantic.Field(min_length=1)

    def cells(self) -> Iterator[tuple[Table, Table]]:
        """Yield each condition's label and `[data]`."""
        points = self.points(_MOST_CONDITIONS // max(len(self.conditions), 1))
        for name, changes in (self.conditions or {"": {}}).items():
            if both := sorted(changes.keys() & self.grid.keys()):
                raise ValueError(f"conditions.{name}.{both[0]}: the grid sets it too. Keep one.")
            for point in points:
                yield ({"condition": name} if name else {}) | point, self.data | changes | point


def load_study(study: str | os.PathLike[str]) -> Study:
    """Load a bundled study by name, or any by path."""
    path = locate(study)
    table = read_toml(path)
    with inside(f"{path.name}: "):
        return study_from_table(path.stem, table, path.resolve().parent)


def study_from_table(name: str, table: Mapping[str, Any], folder: Path) -> Study:
    """Build a declared study. The files that it names are relative to `folder`."""
    declared = parse(_Declaration, json.loads(text := json.dumps(table, default=str)))
    named = {pair for _, data in declared.cells() for pair in _files(data).items()}
    inputs = {}
    for key, file in sorted(named):
        if not (folder / file).is_file():
            raise ValueError(f"data.{key}: {folder / file} is not a file. Check the name.")
        inputs[file] = file_hash(folder / file)
    return _build(name, text, folder, tuple(inputs.items()))


@functools.lru_cache(maxsize=16)  # the same input gives the same functions, compiled once
def _build(name: str, text: str, folder: Path, hashes: tuple[tuple[str, str], ...]) -> Study:
    declared, inputs = parse(_Declaration, json.loads(text)), dict(hashes)
    conditions = [_condition(declared, *cell, folder, inputs) for cell in declared.cells()]
    if declared.baseline is not None and declared.baseline not in conditions[0].methods:
        remedy = suggest(declared.baseline, conditions[0].methods)
        raise ValueError(f"baseline: no method is called {declared.baseline!r}. {remedy}")
    return Study(
        name,
        tuple(conditions),
        **declared.model_dump(include={"title", "replicates", "seed", "baseline"}),
        declaration=declared.model_dump(include=_DECISIVE),
        inputs=inputs,
        folder=str(folder) if inputs else None,
    )


def _condition(
    declared: _Declaration, label: Table, table: Table, folder: Path, inputs: dict[str, str]
) -> Condition:
    where, files = f"{describe(label)}: " if label else "", _files(table)
    with inside(f"{where}data."):
        located = {key: str(folder / file) for key, file in files.items()}
        data = parse_variant("kind", KINDS, table | located)
        simulate, facts, correlation = data.build()
    methods: dict[str, Method] = {}
    for name, method in declared.methods.items():
        with inside(f"methods.{name}."):
            methods |= _variants(name, method, data, _MOST_METHODS - len(methods))
    # Without defaults, so that a key added in a later version leaves old streams alone.
    content = data.model_dump(exclude_defaults=True) | {k: inputs[v] for k, v in files.items()}
    identity = json.dumps(content, sort_keys=True)
    return Condition(simulate, methods, label, identity, facts, correlation)


def _variants(name: str, table: Table, data: DataTable, most: int) -> dict[str, Method]:
    """Return a method for each point of its grid, whose keys are its own or its options'."""
    own, variants = {key: value for key, value in table.items() if key != "grid"}, {}
    keys = getattr(data.METHODS.get(str(own.get("model"))), "model_fields", {})
    for point in parse(_Gridded, {"grid": table.get("grid", {})}).points(most):
        options = {k: v for k, v in point.items() if k not in keys and "options" in keys}
        changed = own | {key: value for key, value in point.items() if key not in options}
        if options and isinstance(changed.setdefault("options", {}), dict):
            changed["options"] = changed["options"] | options
        variant = f"{name}({describe(point, '=')})" if point else name
        variants[variant] = parse_variant("model", data.METHODS, changed).build(data)
    return variants


def _files(table: Table) -> dict[str, str]:
    return {k: v for k, v in table.items() if k.endswith("_file") and isinstance(v, str)}
