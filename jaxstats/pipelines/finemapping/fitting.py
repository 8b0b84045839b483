"""Fit loci, and turn whatever comes of each into a table to store."""

import contextlib
import dataclasses
import functools
import json
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.api.scope import on_threads
from jaxstats.api.staging import pad
from jaxstats.api.susie.driver import Fitter, fit_loci, spoilt
from jaxstats.api.susie.fit import SusieFit
from jaxstats.api.susie.joint_fit import JointFit
from jaxstats.core import Status
from jaxstats.core.ibss.options import SusieKeywords
from jaxstats.pipelines.finemapping.loci import EXTRA_COLUMNS, OWN, Prepared, Refusal
from jaxstats.pipelines.finemapping.priors import weights_for
from jaxstats.runner.hardware import Hardware, local_devices
from jaxstats.runner.store import encode

OK = "ok"
SITE = {
    "variant_id": pa.string(),
    "chrom": pa.string(),
    "position": pa.int64(),
    "effect_allele": pa.string(),
    "other_allele": pa.string(),
    "z": pa.float64(),
}
ASSUMED: dict[str, Any] = {"n_min": np.min, "n_max": np.max, "panel_size": np.min}  # of any input
_NOTEWORTHY_Z = 4
_FITTED = Refusal("failed", "This locus was handed to its fit already.")


class Task(NamedTuple):
    """One locus, with all that is particular to it."""

    number: int
    prepare: Callable[[], Prepared]
    learnt: pd.Series | None  # its prior weights


def run_tasks(
    options: SusieKeywords,
    listed: pd.Series | None,
    hardware: Hardware,
    group: tuple[int, Sequence[Task]],
) -> list[tuple[int, bytes]]:
    """Return each locus's number and its Parquet table. A locus's own failure is part of that.

    Groups take the local devices in turn. `listed` has the prior weights of all loci, and goes to
    each worker only once.
    """
    hardware.require_here()
    devices, (turn, tasks) = local_devices(hardware.device), group
    device, alone = devices[turn % len(devices)], len(tasks) == 1
    each: Any = map if alone else on_threads
    failed: list[tuple[_Started, SusieFit | Exception]] = []

    def ready() -> Iterator[tuple[_Started, Fitter]]:
        for started, fitter in each(functools.partial(_start, options, listed), tasks):
            if isinstance(fitter, Exception):
                failed.append((started, fitter))
            else:
                yield started, fitter

    with jax.default_device(device), contextlib.nullcontext() if alone else _lock_of(device):
        fitted = list(fit_loci(ready()))
    return list(each(lambda outcome: _stored(*outcome), fitted + failed))


@functools.cache
def _lock_of(_device: Any) -> threading.Lock:
    """A group sizes its batches by the memory that is free, so it has the device to itself."""
    return threading.Lock()


class _Started(NamedTuple):
    number: int
    prepared: Prepared | None  # without its input, so that only the fits to come hold memory
    notes: list[str]


def _start(
    options: SusieKeywords, listed: pd.Series | None, task: Task
) -> tuple[_Started, Fitter | Exception]:
    started = _Started(task.number, None, [])
    try:
        prepared = task.prepare()
        started = started._replace(prepared=dataclasses.replace(prepared, locus=_FITTED))
        if isinstance(prepared.locus, Refusal):
            raise prepared.locus
        started.notes.extend(prepared.notes)
        if (known := task.learnt if listed is None else listed) is not None:
            weights, note = weights_for(prepared, known)
            options = options | {"prior_weights": weights}
            started.notes.append(note)
        return started, Fitter.of(prepared.locus, options)
    except (ValueError, MemoryError) as error:
        return started, error.with_traceback(None)


def _stored(started: _Started, found: SusieFit | Exception) -> tuple[int, bytes]:
    number, prepared, notes = started
    n = prepared.n if prepared and math.isfinite(prepared.n) else None
    about: dict[str, Any] = {"status": OK, "n": n, "notes": notes, "sets": [], "suspects": []}
    if prepared and isinstance(found, SusieFit):
        about["suspects"] = prepared.variants.variant_id.take(list(found.suspects)).tolist()
        found = _accepted(found)
    fit = found if isinstance(found, SusieFit) else None
    if fit is None:
        about |= {"status": getattr(found, "status", "failed"), "notes": [str(found)]}
    table = _table(prepared, fit)
    if fit:
        about["notes"] += [_lost_lead(table), f"The fit {spoilt(fit)}" if fit.suspects else ""]
        in_order = sorted(fit.sets, key=lambda found: found.effect)
        about["iterations"], about["sets"] = fit.niter, [_describe(s) for s in in_order]
        about |= {
            name: float(pick(getattr(fit, name))) if getattr(fit, name) is not None else None
            for name, pick in ASSUMED.items()
        }
        if isinstance(fit, JointFit) and prepared:
            about |= _sharing(fit, prepared)
    return number, encode(table.replace_schema_metadata({"locus": json.dumps(about)}), "lz4")


def _accepted(fit: SusieFit) -> SusieFit | Refusal:
    if fit.status == Status.NOT_CONVERGED:
        return Refusal(
            "not_converged", "The fit did not converge. Check that the LD suits the statistics."
        )
    if fit.status != Status.OK:
        return Refusal(
            "ld_mismatch" if fit.status == Status.LD_MISMATCH else "failed", f"{fit.reason}."
        )
    return fit


def _describe(found: Any) -> dict[str, Any]:
    measures = {name: getattr(found, name) for name in ("coverage", "purity", "mean_purity")}
    return {"effect": found.effect, "rows": found.variables.tolist(), **measures}


def _sharing(fit: JointFit, locus: Prepared) -> dict[str, Any]:
    """Describe each set's effect in each input, for the effect allele of its lead."""
    rows = []
    for row in fit.sharing().to_dict("records"):
        effect = fit.sets[row.pop("set")].effect
        lead = locus.variants.iloc[int(fit.alpha[effect].argmax())]
        where = {"cs": effect + 1, "lead": lead.variant_id, "effect_allele": lead.effect_allele}
        rows.append(
            where | {"input": row.pop("column")} | row | {"mean": float(row["mean"] * lead.sign)}
        )
    patterns = [fit.pattern_probability[found.effect].tolist() for found in fit.sets]
    return {"sharing": sorted(rows, key=lambda row: row["cs"]), "patterns": patterns}


def _estimates(locus: Prepared, fit: SusieFit) -> tuple[Any, Any, dict[str, Any]]:
    """Return the mean and SD. A joint fit gives those where z is strongest, and each input's."""
    mean, sd = (fit.coef.T * locus.variants.sign.to_numpy()).T, fit.posterior_sd
    if not isinstance(fit, JointFit):
        return mean, sd, {}
    own: dict[str, Any] = {}
    for k, name in enumerate(fit.columns):
        each = {
            "z": locus.variants[f"{OWN}z_{name}"],
            "posterior_mean": mean[:, k],
            "posterior_sd": sd[:, k],
            "lfsr": fit.variable_lfsr[:, k],
        }
        own |= {f"{OWN}{what}_{name}": values for what, values in each.items()}
    strongest = np.arange(len(mean)), locus.variants.strongest.to_numpy()
    return mean[strongest], sd[strongest], own


def _table(locus: Prepared | None, fit: SusieFit | None) -> pa.Table:
    """Return the variants that were fitted, in the order of the fit, and then those dropped."""
    parts = [locus.variants, locus.dropped] if locus else []
    columns: dict[str, Any] = {
        name: _column([part[name] for part in parts if len(part)], kind)
        for name, kind in SITE.items()
    }
    count, total = len(locus.variants) if locus else 0, len(columns["z"])
    reason = [""] * count + (locus.dropped.reason.tolist() if locus else [])
    L = len(fit.V) if fit else 0
    results = np.full((3 + L, total), np.nan)
    own: dict[str, Any] = {}
    if locus and fit:
        for row in fit.excluded:
            reason[row] = (
                "sign contradicts the LD" if row in fit.suspects else "constant in the LD reference"
            )
        mean, sd, own = _estimates(locus, fit)
        results[:3, :count] = fit.pip, mean, sd
        results[3:, :count] = fit.lbf_variable
    names = "pip", "posterior_mean", "posterior_sd", *(f"lbf_variable{k + 1}" for k in range(L))
    columns |= dict(zip(names, results, strict=True))
    columns |= {name: pad(np.asarray(values), total, np.nan) for name, values in own.items()}
    for name, kind in EXTRA_COLUMNS.items():
        values = np.full(total, np.nan)
        values[:count] = locus.variants.get(name, np.nan) if locus else np.nan
        columns[name] = pa.array(values).cast(kind)
    return pa.table(columns | {"reason": pa.array(reason, pa.string())})


def _column(parts: list[pd.Series], kind: pa.DataType) -> pa.Array:
    tables = [pa.table({"": pa.array(part).cast(kind)}) for part in parts]
    return pa.concat_tables(tables)[0] if tables else pa.array([], kind)


def _lost_lead(table: pa.Table) -> str:
    """Warn if the best candidate could not be fitted."""
    strength = np.nan_to_num(np.abs(table["z"].to_numpy()))
    lead = table.slice(int(strength.argmax()), 1).to_pylist()[0]
    if not lead["reason"] or strength.max() < _NOTEWORTHY_Z:
        return ""
    name = lead["variant_id"] or lead["position"]
    return f"The strongest variant, {name}, was dropped ({lead['reason']}): the sets may miss it."
