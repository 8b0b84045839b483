"""Fit one locus, and turn whatever comes of it into a table to store."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.api.susie import driver
from jaxstats.api.susie.fit import SusieFit
from jaxstats.api.susie.prior import as_locus
from jaxstats.core import Status
from jaxstats.pipelines.finemapping.loci import Prepared, Refusal
from jaxstats.pipelines.finemapping.priors import weights_for
from jaxstats.runner.hardware import Hardware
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
_STATUSES = {Status.NOT_CONVERGED: "not_converged", Status.LD_MISMATCH: "ld_mismatch"}
_SLIGHT = 1.2  # a panel that inflates the noise by less is taken as exact
_NOTEWORTHY_Z = 4


class Task(NamedTuple):
    """One locus, with all that is particular to it."""

    number: int
    prepare: Callable[[], Prepared]
    learnt: pd.Series | None  # its prior weights


def fit_locus(
    options: dict[str, Any], listed: pd.Series | None, hardware: Hardware, task: Task
) -> tuple[int, bytes]:
    """Return the locus's number and its Parquet table. A locus's own failure is part of that.

    `listed` has the prior weights of all loci, and goes to each worker only once.
    """
    hardware.require_here()
    about: dict[str, Any] = {"status": OK, "n": None, "notes": [], "sets": [], "suspects": []}
    locus, fit = None, None
    try:
        locus = task.prepare()
        about["n"] = locus.n if math.isfinite(locus.n) else None
        if locus.refusal:
            raise locus.refusal
        if (known := task.learnt if listed is None else listed) is not None:
            weights, note = weights_for(locus, known)
            options = options | {"prior_weights": weights}
            about["notes"].append(note)
        fit = _fit(locus, options, about)
    except (ValueError, MemoryError) as error:
        about |= {"status": getattr(error, "status", "failed"), "notes": [str(error)]}
    table = _table(locus, fit, options["L"])
    if locus and fit:
        about["notes"].append(_lost_lead(table))
        in_order = sorted(fit.sets, key=lambda found: found.effect)
        about["iterations"], about["sets"] = fit.niter, [_describe(s) for s in in_order]
    return task.number, encode(table.replace_schema_metadata({"locus": json.dumps(about)}))


def _fit(locus: Prepared, options: dict[str, Any], about: dict[str, Any]) -> SusieFit:
    def fit_with(options: dict[str, Any]) -> SusieFit:
        return driver.fit_locus(*as_locus(locus.arguments, options), one_of_many=True).fits[0]

    fit = fit_with(options)
    if fit.status == Status.OK and (count := _beyond_panel_error(fit, locus.panel_error)):
        before, fit = len(fit.sets), fit_with(options | {"L": count})
        about["notes"].append(
            f"Fitted {count} effect(s) only: weaker ones, with {before - len(fit.sets)} "
            "set(s), are within the error of so small an LD panel."
        )
    if fit.status != Status.OK:
        about["suspects"] = locus.variants.variant_id.take(list(fit.suspects)).tolist()
        reason = fit.reason
        if fit.status == Status.NOT_CONVERGED:
            reason = "The fit did not converge. Check that the LD suits the statistics"
        raise Refusal(_STATUSES.get(fit.status, "failed"), f"{reason}.")
    return fit


def _beyond_panel_error(fit: SusieFit, error: float) -> int:
    """Count the effects to keep, or return 0 if none with a set needs to go.

    A panel's error in r, times a strong signal's z, passes for a further effect.
    """
    effects = np.flatnonzero(fit.V > 0)
    at_lead = effects, fit.alpha[effects].argmax(1)
    squares = fit.mu[at_lead] ** 2 / (fit.mu2[at_lead] - fit.mu[at_lead] ** 2)
    noise = 1 + error * (squares.sum() - squares)
    doubtful = (noise > _SLIGHT) & (squares / noise < 2 * np.log(len(fit.pip)) + 6)
    if not any(found.effect in effects[doubtful] for found in fit.sets):
        return 0
    return max(int((~doubtful).sum()), 1)


def _describe(found: Any) -> dict[str, Any]:
    measures = {name: getattr(found, name) for name in ("coverage", "purity", "mean_purity")}
    return {"effect": found.effect, "rows": found.variables.tolist(), **measures}


def _table(locus: Prepared | None, fit: SusieFit | None, L: int) -> pa.Table:
    """Return the variants that were fitted, in the order of the fit, and then those dropped."""
    parts = [locus.variants, locus.dropped] if locus else []
    columns: dict[str, Any] = {
        name: pa.chunked_array([pa.array(part[name], kind) for part in parts], kind)
        for name, kind in SITE.items()
    }
    count, total = len(locus.variants) if locus else 0, len(columns["z"])
    reason = [""] * count + (locus.dropped.reason.tolist() if locus else [])
    results = np.full((3 + L, total), np.nan)
    if locus and fit:
        for row in fit.excluded:
            reason[row] = "constant in the LD reference"
        results[:, :count] = 0
        results[:3, :count] = fit.pip, fit.coef * locus.variants.sign, fit.posterior_sd
        results[3 : 3 + len(fit.V), :count] = fit.lbf_variable
    names = "pip", "posterior_mean", "posterior_sd", *(f"lbf_variable{k + 1}" for k in range(L))
    columns |= dict(zip(names, results, strict=True))
    return pa.table(columns | {"reason": pa.array(reason, pa.string())})


def _lost_lead(table: pa.Table) -> str:
    """Warn if the best candidate could not be fitted."""
    strength = np.nan_to_num(np.abs(table["z"].to_numpy()))
    lead = table.slice(int(strength.argmax()), 1).to_pylist()[0]
    if not lead["reason"] or strength.max() < _NOTEWORTHY_Z:
        return ""
    name = lead["variant_id"] or lead["position"]
    return f"The strongest variant, {name}, was dropped ({lead['reason']}): the sets may miss it."
