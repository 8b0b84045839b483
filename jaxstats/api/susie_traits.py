"""Fit one trait or many on staged data, and bring the results back to NumPy."""

import contextlib
import contextvars
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.failures import REASONS, ConvergenceWarning
from jaxstats.api.labels import Labels, listing
from jaxstats.api.ld_check import explain
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import padded_size
from jaxstats.api.susie_fit import CredibleSet, SusieFit, SusieFits
from jaxstats.core import Status, SusieOptions
from jaxstats.core.compiling import compiled_quickly
from jaxstats.core.ld.consistency import judge_windows
from jaxstats.runner.pool import core_count, map_in_order

T = TypeVar("T", bound=Callable[..., Any])
_BATCH_ENTRIES = 2**23  # in each (traits, L, p) array of a batch on an accelerator
_HASTY_BEYOND = 1024  # variables: then products take the time, and they run as fast
_MANY_LOCI = contextvars.ContextVar("many_loci", default=False)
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
    """The traits of one call, and how to fit number i."""

    prepare: Callable[[int], Any]  # checks it, and returns the padded arrays that `run` takes
    run: Callable[[Any], tuple[Any, Any]]  # gives the core's result, and any windows to judge
    traits: int | None  # None for a single trait, given as a vector
    labels: Labels


@contextlib.contextmanager
def one_of_many_loci() -> Iterator[None]:
    """Leave a fit's failure for the caller to report, and compile hastily, as sizes vary."""
    token = _MANY_LOCI.set(True)
    try:
        yield
    finally:
        _MANY_LOCI.reset(token)


def compiled(kernel: T, p: int, *static: str) -> T:
    """Return the kernel, or its hasty twin for a large problem or one of many loci."""
    return cast(T, compiled_quickly(kernel)) if p > _HASTY_BEYOND or _MANY_LOCI.get() else kernel


def fit_traits(layout: Layout, job: Job) -> Any:
    """Return a `SusieFit`, whose failure is an error, or `SusieFits`, whose failures are listed."""
    if job.traits is not None:
        fits = SusieFits(_fit_many(layout, job, job.traits), job.labels)
        _report(layout.function, fits)
        return fits
    with jax.enable_x64(True):
        fit = _conclude(layout, _room(layout, 1)[0], *job.run(job.prepare(0)))
    if _MANY_LOCI.get():
        return fit
    if fit.status > Status.NOT_CONVERGED:
        raise ValueError(f"{layout.function} failed: {fit.reason}.")
    if not fit.converged:
        warnings.warn(f"{layout.function}: {fit.reason}.", ConvergenceWarning, stacklevel=3)
    return fit


def _fit_many(layout: Layout, job: Job, count: int) -> list[SusieFit]:
    needed = count * 8 * layout.p * (4 * layout.options.L + 4)
    require_memory(f"Keeping {count:,} fits", needed, "Fit fewer traits in each call.")
    width = _batch_width(layout, count)
    room = _room(layout, count)  # at once, since many small arrays cost a page fault per 4 kB

    def fit_batch(first: int) -> list[SusieFit]:
        fits, prepared = {}, {}
        for trait in range(first, min(first + width, count)):
            try:
                prepared[trait] = job.prepare(trait)
            except ValueError as error:
                fits[trait] = _failed(layout, Status.BAD_INPUT, str(error).rstrip("."))
        with jax.enable_x64(True):  # the scope belongs to the thread
            outputs = _run_batch(job, list(prepared.values()), width)
            for trait, output in zip(prepared, outputs, strict=True):
                fits[trait] = _conclude(layout, room[trait], *output)
        return [fits[trait] for trait in sorted(fits)]

    # Twice the cores, so that kernels keep running while Python unpacks their results.
    batches = map_in_order(fit_batch, range(0, count, width), 2 * core_count())
    return [fit for batch in batches for fit in batch]


def _batch_width(layout: Layout, count: int) -> int:
    """`vmap` runs both sides of a branch and waits for the slowest fit, which a CPU feels."""
    if jax.default_backend() == "cpu" or layout.options.infinitesimal:
        return 1
    widest = max(_BATCH_ENTRIES // (layout.options.L * padded_size(layout.p)), 1)
    return min(widest, 1 << (count - 1).bit_length())


def _run_batch(job: Job, prepared: list[Any], width: int) -> list[tuple[Any, Any]]:
    if width == 1 or not prepared:
        return [job.run(trait) for trait in prepared]
    filled = prepared + prepared[:1] * (width - len(prepared))
    stacked = jax.vmap(job.run)(jax.tree.map(lambda *leaves: np.stack(leaves), *filled))
    leaves, structure = jax.tree.flatten(jax.device_get(stacked))
    return [
        jax.tree.unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(len(prepared))
    ]


def _report(function: str, fits: SusieFits) -> None:
    codes = np.array(fits.status)
    for affected, verb, category in (
        (codes == Status.NOT_CONVERGED, "did not converge", ConvergenceWarning),
        (codes > Status.NOT_CONVERGED, "failed", FailedTraitWarning),
    ):
        if len(which := np.flatnonzero(affected)):
            named = listing(which if fits.traits is None else fits.traits[which])
            message = f"{function} {verb} for {len(which)} of {len(fits)} traits ({named})."
            first = f"The first: {fits[which[0]].reason}."
            warnings.warn(f"{message} {first}", category, stacklevel=4)


def _room(layout: Layout, count: int) -> Array:
    """Allocate the fields that have a row for each effect."""
    columns = layout.p + (layout.options.null_weight is not None)
    return np.empty((count, len(_BY_EFFECT), layout.options.L, columns))


def _conclude(layout: Layout, room: Array, result: Any, windows: Any) -> SusieFit:
    """Judge the windows, and take the padding off the result."""
    if windows is not None and (verdict := compiled_quickly(judge_windows)(windows)).refused:
        reason, suspects = explain(verdict, windows, layout.names)
        return dataclasses.replace(_failed(layout, Status.LD_MISMATCH, reason), suspects=suspects)
    result = jax.tree.map(np.asarray, result)
    status, p = Status(int(result.status)), layout.p
    if status > Status.NOT_CONVERGED:
        return _failed(layout, status, REASONS[status])

    fields: dict[str, Any] = {}
    for name, out in zip(_BY_EFFECT, room, strict=True):
        values = getattr(result, name)
        fields[name] = np.concatenate([values[:, :p], values[:, len(result.pip) :]], 1, out=out)
    for names, convert in (
        (_BY_VARIABLE, lambda values: values[:p].copy()),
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
