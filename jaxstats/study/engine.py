"""Run a study: chunks of replicates on all cores, reduced as they finish."""

import os
from collections.abc import Callable
from pathlib import Path

from jaxstats.api.arrays import require_count
from jaxstats.runner.pool import map_in_order
from jaxstats.runner.progress import progress_bar
from jaxstats.study.declaration import load_study
from jaxstats.study.model import Condition
from jaxstats.study.program import Program, compile_condition, stream_key
from jaxstats.study.result import StudyResult, claim_folder
from jaxstats.study.summary import Row, Tallies, merge, summarise, tally

MOST_REPLICATES = 2 * 10**9  # a replicate's index has 32 bits
_CHUNKS_PER_THREAD = 4  # at least, so that a short run still shares out evenly


def run_study(
    study: str | os.PathLike[str],
    *,
    replicates: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> StudyResult:
    """Simulate, fit and score the replicates of a study.

    Args:
        study: The name of a bundled study, or the path of a TOML file.
        replicates: For each condition. Default: the declaration's.
        seed: Default: the declaration's.
        out: A folder to write the results to.
        progress: Show a progress bar. Default: on a terminal or in a notebook.
    """
    loaded = load_study(study)
    replicates = loaded.replicates if replicates is None else replicates
    replicates = require_count("replicates", replicates, 1)
    if replicates > MOST_REPLICATES:
        raise ValueError(f"replicates must be at most {MOST_REPLICATES:,}, got {replicates:,}.")
    seed = loaded.seed if seed is None else seed
    require_count("seed", seed, 0)
    header = {
        "study": loaded.name,
        "title": loaded.title,
        "replicates": replicates,
        "seed": int(seed),
        "declaration": loaded.declaration,
    }
    if out is not None:
        claim_folder(Path(out), header)
    with progress_bar(loaded.name, replicates * len(loaded.conditions), progress) as advance:
        conditions = [_run(each, replicates, int(seed), advance) for each in loaded.conditions]
    result = StudyResult({**header, "conditions": conditions})
    if out is not None:
        result.write(Path(out))
    return result


def _run(condition: Condition, replicates: int, seed: int, advance: Callable[[int], None]) -> Row:
    program, key = compile_condition(condition), stream_key(condition, seed)
    _summarise(condition, program, tally(program.run(key, 0, 1)))  # faults show before the work
    blocks_each = -(-replicates // (program.block * _CHUNKS_PER_THREAD * program.threads))
    size = min(program.capacity, blocks_each * program.block)

    def work(start: int) -> tuple[int, Tallies]:
        count = min(size, replicates - start)
        return count, tally(program.run(key, start, count))

    total: Tallies = {}
    for count, tallies in map_in_order(work, range(0, replicates, size), program.threads):
        merge(total, tallies)
        advance(count)
    return _summarise(condition, program, total)


def _summarise(condition: Condition, program: Program, total: Tallies) -> Row:
    methods = []
    for name, method in condition.methods.items():
        scores = {score: program.shapes[name].scores[score] for score in program.order[name]}
        methods.append(summarise(name, scores, total, method.published))
    return {"label": dict(condition.label), "facts": dict(condition.facts), "methods": methods}
