"""Fine-map every locus, keeping each as it finishes."""

import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.core.ibss.options import SusieKeywords
from jaxstats.pipelines.finemapping import priors
from jaxstats.pipelines.finemapping.fitting import OK, Task, run_tasks
from jaxstats.pipelines.finemapping.individuals import plan_individuals
from jaxstats.pipelines.finemapping.joint import JointRun, learn_mixture
from jaxstats.pipelines.finemapping.joint_inputs import split_inputs
from jaxstats.pipelines.finemapping.loci import Plan, remembering
from jaxstats.pipelines.finemapping.options import FinemapKeywords, FinemapOptions, flag
from jaxstats.pipelines.finemapping.outputs import JOINT_OUTPUTS, OUTPUTS, write_outputs
from jaxstats.pipelines.finemapping.report import Report, panel_advice
from jaxstats.pipelines.finemapping.summaries import plan_summaries
from jaxstats.runner.blas import sharing_cores
from jaxstats.runner.cluster import open_workers
from jaxstats.runner.files import fingerprint
from jaxstats.runner.hardware import Hardware, find_hardware, local_devices
from jaxstats.runner.progress import Say, progress_bar
from jaxstats.runner.store import Store, claim, encode

_LOCI, _PRIOR, _PILOT = "loci", "prior", "pilot"
_GROUP = 256


def finemap(
    *,
    out: str | os.PathLike[str],
    device: str | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    say: Say = print,
    **keywords: Unpack[FinemapKeywords],
) -> pd.DataFrame:
    """Do what `jaxstats finemap` does, and return the table of loci.

    Pass `sumstats` with `ld` or `genotypes`, or pass `genotypes` with `phenotypes`.

    Args:
        out: A folder for the results. A run that it already holds is resumed.
        device: "cpu" or "gpu", which takes every local GPU. Default: the GPUs, if there are any.
        scheduler: The address of a Dask scheduler to run the loci on.
        progress: Show a progress bar. Default: on a terminal or in a notebook.
        say: Is told how the input was understood.
        sumstats: A file of summary statistics, or for `joint` a list of them.
        joint: Fit those files together, as "ancestries" or as "traits". `n` may then be a list.
            Ancestries take a list of `genotypes` or `ld` in the same order, and may take one of
            `keep`, `panel_size` or `ld_variants`.
        residual_correlation: A file of the correlations between the traits' z at null variants.
            Default: estimated from the statistics.
        column: Its column for each role that the header leaves open: `{"beta": "ES", ...}`.
        n: The sample size, or the greatest where the file's vary. Default: the file's.
        ld: A matrix of signed correlations, a folder with one for each region, or a list of them.
        ld_variants: The list of its variants. Default: its first row, or the list beside it.
        ld_allele: The allele that it counts: "ref", "alt", "major" or "minor".
        panel_size: The number of samples behind the LD, or `math.inf` to take it as exact.
            Default: those of the genotypes, or for a matrix what z shows.
        genotypes: A PLINK .bed or .pgen, VCF, BCF or BGEN file, or a list of them. In a name,
            `{chrom}` stands for each chromosome.
        keep: A file that lists the samples of the genotypes to use. Default: all.
        autosomes: How many the species has, so that the next number is X. Default: 22, unless
            the files show another species.
        phenotypes: A PLINK table of traits, or an expression BED file.
        covariates: A table with the samples in rows or in columns.
        trait: The name of the only trait or gene to fit, or a list of them. Default: all.
        denoise: Clean each gene on those of other chromosomes first.
        regions: The loci: like "chr1:1000-2000", or a file of them. A chromosome alone, like
            "chr1", limits the search for loci to it. Default: around hits, or each gene or matrix.
        window: Base pairs on each side. Default: 500,000 of a hit, and 1,000,000 of a gene.
        p_threshold: The p-value that makes a hit. Default: 5e-8.
        prior_weights: A table of variants' IDs and prior weights.
        annotations: A table of variants' IDs and annotations, to learn the weights from.
        mac: Drop the variants whose minor allele has fewer copies in the genotypes. Default: 5
            with `phenotypes`, and else 0.
        maf: Likewise for its frequency. Default: 0.
        family: "gaussian" or "binomial". Default: the latter for a trait of two values.
        effects: The most effects in a locus. Default: 10, and more where a locus uses them all.
        coverage: The probability of a credible set. Default: 0.95.
        min_purity: The least absolute correlation within a set. Default: 0.5.

    Returns:
        A row for each locus, as in loci.tsv.
    """
    inputs, notes = split_inputs(keywords), []
    options = inputs[0]

    def note(message: str) -> None:
        notes.append(message)
        say(message)

    own = local_devices(None if scheduler else device)  # for what is not done locus by locus
    with open_workers(scheduler, lambda: len(own)) as workers, jax.default_device(own[0]):
        (hardware,) = workers.map(find_hardware, [device])
        joint = JointRun.of(inputs, note) if options.joint else None
        plan_one: Any = plan_summaries if options.sumstats else plan_individuals
        plan: Plan = joint.plan() if joint else plan_one(options, note)
        known = annotations = None  # read before the folder is touched, in case they are faulty
        if options.prior_weights:
            known = priors.read_weights(options.prior_weights, plan.ids)
        if options.annotations:
            annotations = priors.read_annotations(options.annotations, plan.ids)
        identity = _identity(options, plan) | hardware.identity()
        for k, other in enumerate(joint.plans[1:] if joint else (), 1):
            identity |= {
                f"{name} of input {k + 1}": value
                for name, value in _identity(inputs[k], other).items()
            }
        outputs = JOINT_OUTPUTS if joint else OUTPUTS
        with claim(Path(out), "finemap", identity, hardware.notes(), outputs) as store:
            learnt: dict[int, pd.Series] = {}
            tables = {}
            fit = functools.partial(run_tasks, options.susie_options, known, hardware)

            def fit_all(plan: Plan, group: str) -> None:
                pending = _pending(store, group, len(plan.regions))
                tasks = (Task(index, plan.task(index), learnt.get(index)) for index in pending)
                bar = progress_bar(group, len(plan.regions), progress)
                # Not by the loci still pending: a resumed run must round as an unbroken one does.
                with bar as advance, sharing_cores(len(plan.regions)):
                    advance(len(plan.regions) - len(pending))
                    devices = workers.width() if scheduler else len(own)
                    done = workers.map(fit, _in_groups(tasks, len(pending), hardware, devices))
                    for index, payload in itertools.chain.from_iterable(done):
                        store.write(group, f"{index:08}", payload)
                        advance(1)

            if annotations is not None:
                kept = remembering(plan)
                learnt, tables["enrichment.tsv"] = _learnt(
                    kept, annotations, options.susie_options, store
                )
                plan = plan if scheduler or len(own) > 1 else kept  # they lie on this one device
            if joint and options.joint == "traits":
                weights = _mixture(store, len(inputs), functools.partial(fit_all, plan, _PILOT))
                plan, tables = joint.plan(weights), joint.tables(weights)
            fit_all(plan, _LOCI)
            paths = list(store.paths(_LOCI).values())
            described = list(dict.fromkeys(pair for each in inputs for pair in each.described()))
            report = Report(described, notes, dict(hardware.versions)["jaxstats"])
            loci = write_outputs(store, paths, plan, report, options.effects, tables)
    if advice := panel_advice(loci):
        say(advice)
    return loci


def _in_groups(
    tasks: Iterator[Task], count: int, where: Hardware, devices: int
) -> Iterator[tuple[int, list[Task]]]:
    """A CPU takes one locus at a time, and an accelerator enough to fill its batches."""
    size = min(-(-count // devices), _GROUP) if where.wants_batches else 1
    return enumerate(iter(lambda: list(itertools.islice(tasks, size)), []))


def _identity(options: FinemapOptions, plan: Plan) -> dict[str, Any]:
    """Files count by their content, so that they may move between attempts."""
    given = dataclasses.asdict(options) | {"regions": [list(region) for region in plan.regions]}
    given["ld" if options.ld else "genotypes"] = [fingerprint(file) for file in plan.files]
    described = {flag(k): fingerprint(v) if isinstance(v, Path) else v for k, v in given.items()}
    described["metadata file"] = [fingerprint(file) for file in plan.metadata] or None
    return {name: value for name, value in described.items() if value is not None}


def _pending(store: Store, group: str, count: int) -> list[int]:
    """Return the loci still to fit. One that failed gets another try: memory may be free now."""
    done, paths = set(), store.paths(group)
    for name, table in store.intact(group):
        if json.loads(table.schema.metadata[b"locus"])["status"] == OK:
            done.add(int(name))
        else:
            paths[name].unlink()
    return [index for index in range(count) if index not in done]


def _mixture(store: Store, traits: int, fit_pilot: Callable[[], None]) -> np.ndarray:
    """Return the weights of the traits' patterns, learnt once from a first fit of every locus."""
    if not (stored := dict(store.intact(_PRIOR))):
        fit_pilot()
        about = (json.loads(table.schema.metadata[b"locus"]) for _, table in store.intact(_PILOT))
        posteriors = [row for locus in about for row in locus.get("patterns", ())]
        stored = {"patterns": pa.table({"weight": learn_mixture(posteriors, traits)})}
        store.write(_PRIOR, "patterns", encode(stored["patterns"]))
    return np.array(stored["patterns"]["weight"])


def _learnt(
    plan: Plan, annotations: pd.DataFrame, options: SusieKeywords, store: Store
) -> tuple[dict[int, pd.Series], pa.Table]:
    """Return each locus's weights and the enrichments, learnt once and then kept."""
    if not (stored := dict(store.intact(_PRIOR))):
        with sharing_cores(len(plan.regions)):
            weights, enrichment = priors.learn_weights(plan, annotations, options)
        flat = pd.concat(weights, names=["locus", "variant_id"]).rename("weight").reset_index()
        columns = enrichment.reset_index().to_dict("list")
        table = pa.Table.from_pandas(flat).replace_schema_metadata({"learnt": json.dumps(columns)})
        store.write(_PRIOR, "weights", encode(table))
        stored = {"weights": table}
    frame = stored["weights"].to_pandas().set_index("variant_id")
    by_locus = dict(list(frame.groupby("locus").weight))
    none = pd.Series([], dtype=float)
    learnt = pa.table(json.loads(stored["weights"].schema.metadata[b"learnt"]))
    return {index: by_locus.get(index, none) for index in range(len(plan.regions))}, learnt
