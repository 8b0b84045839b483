"""Fit one trait or many on staged data, and bring the results back to NumPy."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.failures import REASONS, ConvergenceWarning
from jaxstats.api.labels import Labels, listing
from jaxstats.api.ld_check import explain
from jaxstats.api.memory import require_memory
from jaxstats.api.susie_fit import CredibleSet, SusieFit, SusieFits
from jaxstats.core import Status, SusieOptions
from jaxstats.core.ld.consistency import judge_windows
from jaxstats.runner.pool import core_count, map_in_order

_BY_VARIABLE = ("pip", "coef", "x_scale", "theta")
_BY_EFFECT = ("alpha", "mu", "mu2", "lbf_variable")
_WHOLE = ("lbf", "V", "covariate_coef")
_SCALARS = ("sigma2", "tau2", "intercept", "elbo", "niter", "converged")


class FailedTraitWarning(UserWarning):
    """Some traits of a batch could not be fitted."""


class Layout(NamedTuple):
    """What all the fits of one call share."""

    function: str
    p: int
    options: SusieOptions
    names: Labels
    covariate_names: Labels = None


class Job(NamedTuple):
    """How to fit trait number i."""

    prepare: Callable[[int], Any]  # checks it, and returns the padded arrays that `run` takes
    run: Callable[[Any], tuple[Any, Any]]  # gives the core's result, and any windows to judge


def fit_one(layout: Layout, job: Job) -> SusieFit:
    """Fit a single trait. Failure is an error."""
    with jax.enable_x64(True):
        fit = _fit(layout, job, job.prepare(0))
    if fit.status > Status.NOT_CONVERGED:
        raise ValueError(f"{layout.function} failed: {fit.reason}.")
    if not fit.converged:
        warnings.warn(f"{layout.function}: {fit.reason}.", ConvergenceWarning, stacklevel=3)
    return fit


def fit_many(layout: Layout, job: Job, count: int, traits: Labels) -> SusieFits:
    """Fit each trait, on all cores. A failure is reported, and the others complete."""
    needed = count * 8 * layout.p * (4 * layout.options.L + 4)
    require_memory(f"Keeping {count:,} fits", needed, "Fit fewer traits in each call.")

    def one(trait: int) -> SusieFit:
        with jax.enable_x64(True):  # the scope belongs to the thread
            try:
                prepared = job.prepare(trait)
            except ValueError as error:
                return _failed(layout, Status.BAD_INPUT, str(error).rstrip("."))
            return _fit(layout, job, prepared)

    fits = SusieFits(list(map_in_order(one, range(count), core_count())), traits)
    codes = np.array(fits.status)
    for affected, category in (
        (codes == Status.NOT_CONVERGED, ConvergenceWarning),
        (codes > Status.NOT_CONVERGED, FailedTraitWarning),
    ):
        if len(which := np.flatnonzero(affected)):
            named = listing(which if traits is None else traits[which])
            message = (
                f"{len(which)} of {count} traits ({named}). The first: {fits[which[0]].reason}."
            )
            verb = "did not converge" if category is ConvergenceWarning else "failed"
            warnings.warn(f"{layout.function} {verb} for {message}", category, stacklevel=3)
    return fits


def _fit(layout: Layout, job: Job, prepared: Any) -> SusieFit:
    result, windows = job.run(prepared)
    if windows is not None and (verdict := judge_windows(windows)).refused:
        reason, suspects = explain(verdict, windows, layout.names)
        return dataclasses.replace(_failed(layout, Status.LD_MISMATCH, reason), suspects=suspects)
    result = jax.tree.map(np.asarray, result)
    status, p = Status(int(result.status)), layout.p
    if status > Status.NOT_CONVERGED:
        return _failed(layout, status, REASONS[status])

    def unpad(values: Array) -> Array:
        return np.concatenate([values[:, :p], values[:, len(result.pip) :]], axis=1)

    fields: dict[str, Any] = {}
    for names, convert in (
        (_BY_VARIABLE, lambda values: values[:p].copy()),
        (_BY_EFFECT, unpad),
        (_WHOLE, np.array),
        (_SCALARS, np.ndarray.item),
    ):
        for name in names:
            fields[name] = None if (value := getattr(result, name)) is None else convert(value)
    found = result.sets
    effects = np.argsort(-found.purity - found.valid, kind="stable")[: found.valid.sum()]
    return SusieFit(
        **fields,
        status=status,
        reason=REASONS.get(status, ""),
        sets=[_credible_set(found, effect, layout.names) for effect in effects.tolist()],
        set_correlation=found.correlation[effects[:, None], effects],
        excluded=np.flatnonzero(np.isnan(fields["pip"])),
        names=layout.names,
        covariate_names=layout.covariate_names,
    )


def _credible_set(found: Any, effect: int, names: Labels) -> CredibleSet:
    variables = found.members[effect].nonzero()[0]
    measures = found.coverage[effect], found.purity[effect], found.mean_purity[effect]
    labels = None if names is None else names[variables].tolist()
    return CredibleSet(variables, labels, effect, *map(float, measures))


def _failed(layout: Layout, status: Status, reason: str) -> SusieFit:
    L, p = layout.options.L, layout.p
    shapes = dict.fromkeys(_BY_VARIABLE, (p,)) | dict.fromkeys(_WHOLE, (L,))
    shapes |= dict.fromkeys(_BY_EFFECT, (L, p + (layout.options.null_weight is not None)))  # type: ignore[arg-type]
    fields: dict[str, Any] = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    fields |= dict.fromkeys(_SCALARS, np.nan) | {"niter": 0, "converged": False}
    fields |= {"covariate_coef": np.zeros(0), "set_correlation": np.zeros((0, 0))}
    nothing = np.zeros(0, int)
    return SusieFit(
        **fields, status=status, reason=reason, sets=[], excluded=nothing, names=layout.names
    )
