"""Read a TOML declaration into a study."""

import functools
import json
import os
from typing import Annotated, Any, Literal

import pydantic

from jaxstats.study.catalog import locate, read_toml
from jaxstats.study.kinds.annotated import AnnotatedLoci
from jaxstats.study.kinds.regression import RegressionData
from jaxstats.study.kinds.series import SeriesData
from jaxstats.study.model import Condition, Study
from jaxstats.study.schema import DataTable, Declared, inside, parse, parse_variant

KINDS: dict[str, type[DataTable]] = {
    "regression": RegressionData,
    "series": SeriesData,
    "annotated_loci": AnnotatedLoci,
}
# Names end up in CSV cells, where a leading symbol would start a formula.
_Name = Annotated[str, pydantic.StringConstraints(pattern=r"^\w[\w ,.()=+-]*$")]


class _Declaration(Declared):
    format: Literal[1] = 1
    title: str = ""
    replicates: pydantic.PositiveInt = 10_000
    seed: pydantic.NonNegativeInt = 1
    data: dict[str, Any]
    conditions: dict[_Name, dict[str, Any]] = {}
    methods: dict[_Name, dict[str, Any]] = pydantic.Field(min_length=1)


def load_study(study: str | os.PathLike[str]) -> Study:
    """Load a bundled study by name, or any by path."""
    path = locate(study)
    table = read_toml(path)
    with inside(f"{path.name}: "):
        return _build(path.stem, json.dumps(table, default=str))


@functools.lru_cache(maxsize=16)  # the same text gives the same functions, compiled once
def _build(name: str, text: str) -> Study:
    declared = parse(_Declaration, json.loads(text))
    conditions = [
        _condition(declared, label, changes) for label, changes in declared.conditions.items()
    ]
    return Study(
        name,
        declared.title,
        tuple(conditions or [_condition(declared, None, {})]),
        declared.replicates,
        declared.seed,
        declared.model_dump(include={"data", "conditions", "methods"}),
    )


def _condition(declared: _Declaration, label: str | None, changes: dict[str, Any]) -> Condition:
    with inside("data." if label is None else f"conditions.{label}: data."):
        data = parse_variant("kind", KINDS, declared.data | changes)
        simulate, facts = data.build()
    methods = {}
    for name, table in declared.methods.items():
        with inside(f"methods.{name}."):
            methods[name] = parse_variant("model", data.METHODS, table).build(data)
    # Without defaults, so that a key added in a later version leaves old streams alone.
    identity = json.dumps(data.model_dump(exclude_defaults=True), sort_keys=True)
    return Condition(simulate, methods, identity, {"condition": label} if label else {}, facts)
