"""Bring a kernel's result back to NumPy, without its padding."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.failures import REASONS
from jaxstats.api.labels import Labels
from jaxstats.api.susie.fit import CredibleSet, SusieFit
from jaxstats.api.susie.joint_fit import joint_fit
from jaxstats.api.susie.ld_check import explain
from jaxstats.api.susie.locus import Staged
from jaxstats.core import Status
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.result import SusieFields

_AXES = {
    field.name: getattr(field.type, "__metadata__", ()) for field in dataclasses.fields(SusieFields)
}
_LARGE = [name for name, axes in _AXES.items() if "columns" in axes]


def allocate(staged: Staged, count: int) -> Array:
    """Return space for the large fields of `count` fits."""
    sizes = _sizes(staged)
    return np.empty((count, len(_LARGE), sizes["effects"], sizes["columns"]))


def unpack(staged: Staged, fitted: Fitted, storage: Array) -> SusieFit:
    """Convert a result. Its large fields go into `storage`."""
    (result, verdict, column), p = jax.tree.map(np.asarray, fitted), staged.p
    if verdict is not None and verdict.refused:
        where = "" if column is None else f"for column {staged.joined[column]}, "
        refused = failed_fit(staged, Status.LD_MISMATCH, where + explain(verdict, staged.names))
        return dataclasses.replace(refused, suspects=[int(verdict.suspect)])
    if (status := Status(int(result.status))) > Status.NOT_CONVERGED:
        return failed_fit(staged, status, REASONS[status])

    fields: dict[str, Any] = {}
    for name, axes in _AXES.items():
        if (values := getattr(result, name)) is None or not axes:
            fields[name] = (
                None if values is None else values.copy() if values.ndim else values.item()
            )
        elif name in _LARGE:
            parts = values[:, :p], values[:, len(result.pip) :]
            out = storage[_LARGE.index(name)] if values.ndim == 2 else None
            fields[name] = np.concatenate(parts, 1, out=out)
        else:
            fields[name] = (values[:p] if "variables" in axes else values).copy()
    found = result.sets
    effects = np.argsort(-found.purity - found.valid, kind="stable")[: found.valid.sum()]
    fit = SusieFit(
        **fields,
        intercept=np.nan if result.intercept is None else result.intercept.item(),
        status=status,
        reason=REASONS.get(status, ""),
        sets=[_credible_set(found, effect, staged.names) for effect in effects.tolist()],
        set_correlation=found.correlation[effects[:, None], effects],
        excluded=np.flatnonzero(np.isnan(fields["pip"])),
        names=staged.names,
        covariate_names=staged.covariate_names,
    )
    return joint_fit(fit, result, staged.joined) if staged.joined else fit


def failed_fit(staged: Staged, status: Status, reason: str) -> SusieFit:
    """Return a fit that holds only NaN."""
    sizes = _sizes(staged)
    fields: dict[str, Any] = {
        name: np.full([sizes[axis] for axis in axes], np.nan)[()] for name, axes in _AXES.items()
    }
    fields.update(niter=0, converged=False)
    return SusieFit(
        **fields,
        intercept=np.nan,
        status=status,
        reason=reason,
        sets=[],
        set_correlation=np.zeros((0, 0)),
        excluded=np.zeros(0, int),
        names=staged.names,
    )


def _sizes(staged: Staged) -> dict[str, int]:
    p, options = staged.p, staged.options
    columns = p + (options.null_weight is not None)
    return {"variables": p, "columns": columns, "effects": options.effects(p), "covariates": 0}


def _credible_set(found: Any, effect: int, names: Labels) -> CredibleSet:
    variables = found.members[effect].nonzero()[0]
    measures = found.coverage[effect], found.purity[effect], found.mean_purity[effect]
    labels = None if names is None else names[variables].tolist()
    return CredibleSet(variables, labels, effect, *map(float, measures))
