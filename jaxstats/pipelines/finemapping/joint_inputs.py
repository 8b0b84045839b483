"""The inputs of a joint run: their options, their names, and the loci that they share."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from jaxstats.io.streams import uncompressed_name
from jaxstats.pipelines.finemapping.loci import Plan
from jaxstats.pipelines.finemapping.options import FinemapKeywords, FinemapOptions, flag
from jaxstats.pipelines.finemapping.summaries import loci_of, merged, plan_summaries
from jaxstats.runner.progress import Say

_ONCE = "sumstats", "n", "keep", "panel_size", "ld_variants"  # in a run that is not joint
_OWN = {"traits": _ONCE[:2], "ancestries": (*_ONCE, "ld", "genotypes")}


def split_inputs(keywords: FinemapKeywords) -> list[FinemapOptions]:
    """Return the options of each file of statistics: of one, unless the run is joint."""
    joint, given = keywords.get("joint"), dict[str, Any](keywords)
    own = _OWN.get(joint or "", ())
    lists = {name: _listed(given.get(name)) for name in (*_ONCE, *own)}
    for name in set(_ONCE) - set(own):
        if len(lists[name]) > 1:
            remedy = "The traits share one panel" if joint else "Add --joint ancestries or traits"
            raise ValueError(
                f"{flag(name)} is given {len(lists[name])} times. {remedy}, or keep one."
            )
        given[name] = next(iter(lists[name]), None)
    if not own:
        return [FinemapOptions.of(cast(FinemapKeywords, given))]
    if len(files := lists["sumstats"]) < 2:
        raise ValueError("--joint needs --sumstats for each of two or more files.")
    for k, file in enumerate(files):
        if Path(file).resolve() in [Path(earlier).resolve() for earlier in files[:k]]:
            raise ValueError(
                f"{file} is given twice, which would count its samples twice. Keep one."
            )
    for name in own:
        values, paired = lists[name], name in ("ld", "genotypes")
        if len(values) > len(files):
            raise ValueError(
                f"{flag(name)} {values[len(files)]} has no --sumstats. Give them in pairs."
            )
        if (0 if paired else 1) < len(values) < len(files):
            raise ValueError(
                f"{files[len(values)]} has no {flag(name)}. Give one for each file, in order."
            )
    chosen = (
        {name: lists[name][k % len(lists[name])] if lists[name] else None for name in own}
        for k in range(len(files))
    )
    return [FinemapOptions.of(cast(FinemapKeywords, given | each)) for each in chosen]


def input_names(inputs: Sequence[FinemapOptions]) -> list[str]:
    """Name each input after its file. Names that would repeat are numbered."""
    names = [Path(uncompressed_name(cast(Path, each.sumstats))).stem for each in inputs]
    return (
        names
        if len(set(names)) == len(names)
        else [f"{k}_{name}" for k, name in enumerate(names, 1)]
    )


def plan_each(inputs: Sequence[FinemapOptions], say: Say) -> list[Plan]:
    """Plan the same loci for all: those named, the first's matrices, or around anyone's hits."""
    regions, plans = None, []
    if not inputs[0].ld and (found := [loci_of(each) for each in inputs])[0] is not None:
        regions = merged([region for own in found for region in own or ()])
        if not regions:
            raise ValueError(
                "No file has a hit. Raise --p-threshold, or name the loci with --regions."
            )
    for each in inputs:
        with _about(each.sumstats):
            plans.append(plan_summaries(each, say, regions))
        if not plans[-1].signed:
            raise ValueError(
                f"{each.sumstats} does not say which allele beta belongs to, so it cannot be "
                "aligned with the others. Add --column effect_allele=NAME."
            )
        regions = plans[0].regions
    return plans


def _listed(value: Any) -> list[Any]:
    several = isinstance(value, Sequence) and not isinstance(value, str | os.PathLike)
    return list(value) if several else [value] * (value is not None)


@contextlib.contextmanager
def _about(file: Path | None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if file is None or file.name in str(error):
            raise
        raise ValueError(f"{file}: {error}") from None
