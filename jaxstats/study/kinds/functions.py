"""`model = "python"`: a method that is a function in the user's own file."""

import functools
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from jaxstats.runner.files import file_hash
from jaxstats.study.kinds.linear import LinearData
from jaxstats.study.kinds.selection_scores import Statistic, selection_scores
from jaxstats.study.model import Method, Published
from jaxstats.study.schema import Declared, PublishedTable, inside, suggest

MODEL = "python"
_KEYS = "function", "scorer"
_FOUND = {"pip", "sets", "coef"}


class FunctionMethod(Declared):
    """`[methods.NAME]`, with functions named like `mine.py:fit`."""

    model: Literal["python"]
    function: str
    options: dict[str, Any] = {}
    inputs: list[str] = ["data"]
    host: bool = True
    scorer: str | None = None
    statistics: Annotated[list[Statistic], pydantic.Field(min_length=1)] | None = None
    published: PublishedTable | None = None

    def build(self, data: Any, folder: Path) -> Method:
        """Run the files, and return the method."""
        if (self.scorer is None) == (self.statistics is None):
            raise ValueError("statistics: declare either those, or a scorer of your own.")
        if self.statistics and not isinstance(data, LinearData):
            raise ValueError(f"statistics: {data.kind} data have none for you. Declare a scorer.")
        with inside("function: "):
            fit = functools.partial(_load(folder, self.function), **self.options)
        score: Callable[..., Any] = functools.partial(_score, self.statistics)
        nothing = None
        if self.scorer is None:  # a failed fit has found nothing, as with our own methods
            nothing = {"pip": np.zeros(p := data.shape[1]), "sets": [], "coef": np.zeros(p)}
        else:
            with inside("scorer: "):
                score = _load(folder, self.scorer)
        published = Published(**dict(self.published or {}))
        return Method(fit, score, published, inputs=self.inputs, host=self.host, fallback=nothing)


def code_files(table: Mapping[str, Any]) -> dict[str, str]:
    """Return the files that a method's table would run, by key."""
    named = {key: table.get(key) for key in _KEYS if table.get("model") == MODEL}
    return {k: v.rpartition(":")[0] or v for k, v in named.items() if isinstance(v, str)}


def _score(statistics: Any, sample: Any, result: Any) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not _FOUND & result.keys():
        raise ValueError(
            "Without a scorer, a function must return a dictionary of pip, sets or coef."
        )
    found = {key: result[key] for key in _FOUND & result.keys()}
    return selection_scores(sample.effects, statistics=statistics, **found)


def _load(folder: Path, reference: str) -> Callable[..., Any]:
    file, _, name = reference.rpartition(":")
    if not file:
        raise ValueError(f"write it like {reference}:fit, a file and a function in it.")
    defined = _run(folder / file, file_hash(folder / file))
    functions: dict[str, Callable[..., Any]] = {k: v for k, v in defined.items() if callable(v)}
    if name not in functions:
        raise ValueError(f"{file} has no function {name}. {suggest(name, functions)}")
    return functions[name]


@functools.lru_cache(maxsize=16)
def _run(path: Path, _version: str) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path), run_name="declared_code")
    except Exception as error:
        raise ValueError(f"{path.name} raised {error!r}. Correct it.") from error
