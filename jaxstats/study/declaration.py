"""Read a TOML declaration into a study."""

import dataclasses
import functools
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import pydantic

from jaxstats.runner.files import file_hash
from jaxstats.study.catalog import locate, read_toml
from jaxstats.study.kinds.ancestries import Ancestries
from jaxstats.study.kinds.annotated import AnnotatedLoci
from jaxstats.study.kinds.expression import ExpressionData
from jaxstats.study.kinds.fixed_design import FixedDesign
from jaxstats.study.kinds.functions import MODEL, FunctionMethod, code_files
from jaxstats.study.kinds.reference_panel import ReferencePanel
from jaxstats.study.kinds.regression import RegressionData
from jaxstats.study.kinds.series import SeriesData
from jaxstats.study.kinds.traits import Traits
from jaxstats.study.model import Condition, DeclaredFunction, Method, Study, describe
from jaxstats.study.schema import (
    DataTable,
    Declared,
    MethodTable,
    inside,
    parse,
    parse_variant,
    suggest,
)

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
_SCORING = {"statistics", "joins", "median_pip_when"}  # a method's keys that leave its fit alone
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


def load_study(study: str | os.PathLike[str], *, allow_code: bool = False) -> Study:
    """Load a declared study, to run or to give more methods, scores and conditions.

    Args:
        study: The name of a bundled study, or the path of a TOML file.
        allow_code: Run the Python files that it names. Without this, naming one is an error.
    """
    path = locate(study)
    table = read_toml(path)
    with inside(f"{path.name}: "):
        return study_from_table(path.stem, table, path.resolve().parent, allow_code)


def declare_condition(
    data: Mapping[str, Any],
    methods: Mapping[str, Method | Mapping[str, Any]],
    label: Mapping[str, Any] | None = None,
) -> Condition:
    """Return a condition with a built-in simulator. It draws what a TOML file's would.

    Args:
        data: The keys of a `[data]` table. File names are relative to the working folder.
        methods: By name, each a `Method` or the keys of a built-in `[methods.NAME]` table.
        label: What sets this condition apart, by name.
    """

    def plain(table: Mapping[str, Any]) -> Any:
        return json.loads(
            json.dumps(dict(table), default=lambda v: getattr(v, "tolist", v.__str__)())
        )

    tables = {name: m if isinstance(m, Method) else plain(m) for name, m in methods.items()}
    table, folder = plain(data), Path.cwd()
    inputs = _inputs([table], tables, folder, allow_code=True)
    return _condition(tables, dict(label or {}), table, folder, inputs)


def study_from_table(
    name: str, table: Mapping[str, Any], folder: Path, allow_code: bool = False
) -> Study:
    """Build a declared study. The files that it names are relative to `folder`."""
    declared = parse(_Declaration, json.loads(text := json.dumps(table, default=str)))
    inputs = _inputs([data for _, data in declared.cells()], declared.methods, folder, allow_code)
    return _build(name, text, folder, tuple(inputs.items()))


def _inputs(
    data: list[Table], methods: Mapping[str, Any], folder: Path, allow_code: bool
) -> dict[str, str]:
    """Hash every file that is named."""
    named = {
        (f"data.{key}", file)
        for table in data
        for key, files in _files(table).items()
        for file in ([files] if isinstance(files, str) else files)
    }
    for name, method in methods.items():
        with inside(f"methods.{name}."):
            tables = [] if isinstance(method, Method) else _points(method, {}, _MOST_METHODS)
        for key, file in (pair for _, table in tables for pair in code_files(table).items()):
            if not allow_code:
                raise ValueError(
                    f"methods.{name}.{key}: this would run the code in {file}. If you trust it, "
                    "pass --allow-code, or allow_code=True in Python."
                )
            named.add((f"methods.{name}.{key}", file))
    inputs = {}
    for key, file in sorted(named):
        if not (folder / file).is_file():
            raise ValueError(f"{key}: {folder / file} is not a file. Check the name.")
        inputs[file] = file_hash(folder / file)
    return inputs


@functools.lru_cache(maxsize=16)  # the same input gives the same functions, compiled once
def _build(name: str, text: str, folder: Path, hashes: tuple[tuple[str, str], ...]) -> Study:
    declared, inputs = parse(_Declaration, json.loads(text)), dict(hashes)
    conditions = [_condition(declared.methods, *cell, folder, inputs) for cell in declared.cells()]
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
    declared: Mapping[str, Any], label: Table, table: Table, folder: Path, inputs: dict[str, str]
) -> Condition:
    where, files = f"{describe(label)}: " if label else "", _files(table)
    with inside(f"{where}data."):
        located = jax.tree.map(lambda file: str(folder / file), files)
        data = parse_variant("kind", KINDS, table | located)
        simulator = data.build()
    # Without defaults, so that a key added in a later version leaves old streams alone.
    content = data.model_dump(exclude_defaults=True) | jax.tree.map(inputs.get, files)
    identity = json.dumps(content, sort_keys=True)
    methods: dict[str, Method] = {}
    for name, method in declared.items():
        if isinstance(method, Method):
            methods[name] = method
            continue
        schemas: dict[str, Any] = {**data.METHODS, MODEL: FunctionMethod}
        with inside(f"methods.{name}."):
            for point, own in _points(method, schemas, _MOST_METHODS - len(methods)):
                parsed = parse_variant("model", schemas, own)
                methods[f"{name}({describe(point, '=')})" if point else name] = (
                    parsed.build(data, folder)
                    if isinstance(parsed, FunctionMethod)
                    else _built_in(parsed, data, identity)
                )
    simulate = DeclaredFunction(simulator.simulate, identity)
    return Condition(simulate, methods, label, identity, *simulator[1:])


def _built_in(table: MethodTable, data: DataTable, identity: str) -> Method:
    """Know its fit and its scores by the keys that each depends on."""
    method, keys = table.build(data), table.model_dump(exclude_defaults=True, exclude={"published"})
    fitted = {key: value for key, value in keys.items() if key not in _SCORING}
    return dataclasses.replace(
        method,
        fit=DeclaredFunction(method.fit, json.dumps([identity, fitted], sort_keys=True)),
        score=DeclaredFunction(method.score, json.dumps([identity, keys], sort_keys=True)),
    )


def _points(table: Table, schemas: Mapping[str, Any], most: int) -> list[tuple[Table, Table]]:
    """Return a method's table at each point of its grid, whose keys are its own or its options'."""
    own, found = {key: value for key, value in table.items() if key != "grid"}, []
    keys = getattr(schemas.get(str(own.get("model"))), "model_fields", {})
    for point in parse(_Gridded, {"grid": table.get("grid", {})}).points(most):
        options = {k: v for k, v in point.items() if k not in keys and "options" in keys}
        changed = own | {key: value for key, value in point.items() if key not in options}
        if options and isinstance(changed.setdefault("options", {}), dict):
            changed["options"] = changed["options"] | options
        found.append((point, changed))
    return found


def _files(table: Table) -> dict[str, Any]:
    """Return the keys that name a file, or a list of them."""
    named = {key: value for key, value in table.items() if key.endswith("_file")}
    return {
        key: value
        for key, value in named.items()
        if all(isinstance(file, str) for file in (value if isinstance(value, list) else [value]))
    }
