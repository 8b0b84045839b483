"""Fit any locus: pad it, batch its traits for the device, and keep within memory."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.failures import ConvergenceWarning, FailedTraitWarning, MismatchWarning
from jaxstats.api.labels import Labels, describe, listing
from jaxstats.api.memory import device_room, require_memory
from jaxstats.api.scope import everyday, on_threads
from jaxstats.api.staging import padded_size
from jaxstats.api.susie.batches import Job, in_batches, run_together, widest
from jaxstats.api.susie.fit import SusieFit, SusieFits
from jaxstats.api.susie.locus import Locus, Staged
from jaxstats.api.susie.options import pad_options
from jaxstats.api.susie.unpacking import allocate, failed_fit, unpack
from jaxstats.core import Status
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions
from jaxstats.runner.blas import blas_threads

_MOST_EFFECTS, _IN_USE = 80, 3  # an effect is in use if its log Bayes factor is above that
_MOST_SPOILERS = 5
_STACKED = (
    "the effects pile up on a few variables and cancel each other. With summary statistics, use "
    "LD that is closer to the study's; with an outcome that has almost no noise, pass a small L"
)
_REMEDIES = {Status.LD_MISMATCH: " To fit regardless, pass check_ld=False."}


@dataclasses.dataclass(frozen=True)
class LocusResult:
    """A fit for each trait. One that failed has a status and a reason, and has raised nothing."""

    fits: list[SusieFit]
    trait_names: Labels
    many: bool  # whether the traits came as columns

    def announced(self, function: str) -> SusieFit | SusieFits:
        """Return what an everyday function does: warn of trouble, or raise if a lone fit failed."""
        fits = SusieFits(self.fits, self.trait_names)
        if mended := [fit for fit in fits if fit.suspects and fit.status <= Status.NOT_CONVERGED]:
            which = f" In {len(mended)} of {len(fits)} traits, `suspects` lists such variables."
            warnings.warn(
                f"{function} {spoilt(mended[0])}{which * self.many}", MismatchWarning, stacklevel=3
            )
        if not self.many:
            if fits[0].status > Status.NOT_CONVERGED:
                raise ValueError(f"{function} failed: {_explained(fits[0])}")
            if not fits[0].converged:
                warnings.warn(
                    f"{function}: {_explained(fits[0])}", ConvergenceWarning, stacklevel=3
                )
            return fits[0]
        codes = np.array(fits.status)
        for affected, verb, category in (
            (codes == Status.NOT_CONVERGED, "did not converge", ConvergenceWarning),
            (codes > Status.NOT_CONVERGED, "failed", FailedTraitWarning),
        ):
            if len(found := np.flatnonzero(affected)):
                named = listing(found if fits.traits is None else fits.traits[found])
                message = f"{function} {verb} for {len(found)} of {len(fits)} traits ({named})."
                first = f"The first: {_explained(fits[int(found[0])])}"
                warnings.warn(f"{message} {first}", category, stacklevel=3)
        return fits


def fit_locus(locus: Locus, options: SusieKeywords) -> LocusResult:
    """Fit every trait of a locus."""
    fitter = Fitter.of(locus, options)
    staged = fitter.staged
    if staged.traits is not None:
        return LocusResult(_fit_traits(fitter, staged.traits), staged.trait_names, True)
    return LocusResult([fitter.fit_alone(staged.trait(0))], None, False)


def fit_loci[K](loci: Iterable[tuple[K, "Fitter"]]) -> Iterator[tuple[K, SusieFit | Exception]]:
    """Fit loci of one trait each, and yield each one's key with its fit or its fault, in any order.

    An accelerator gets those of like size together, as many as its memory holds.
    """
    waiting: dict[Hashable, list[tuple[K, Fitter, Job]]] = {}
    together = in_batches()
    room = device_room() / 4 if together else 0

    def flush(batch: list[tuple[K, Fitter, Job]]) -> Iterator[tuple[K, SusieFit | Exception]]:
        (_, first, job), jobs = batch[0], [job for *_, job in batch]
        width = widest(job, padded_size(first.staged.p), False)
        for (key, fitter, job), found in zip(
            batch, run_together(first.staged.kernel, jobs, width, False), strict=True
        ):
            if isinstance(found, MemoryError):
                yield key, found
            else:
                yield key, _attempt(fitter.fit_alone, job.trait, found)

    for key, fitter in loci:
        if isinstance(trait := _attempt(fitter.staged.trait, 0), Exception):
            yield key, trait
        elif not together:
            yield key, _attempt(fitter.fit_alone, trait)
        else:
            job = fitter.job(trait)
            alike = fitter.staged.kernel, job.signature()
            waiting.setdefault(alike, []).append((key, fitter, job))
            if (room := room - job.bytes()) < 0:
                fullest = waiting.pop(max(waiting, key=lambda each: len(waiting[each])))
                room += sum(job.bytes() for *_, job in fullest)
                yield from flush(fullest)
    while waiting:
        yield from flush(waiting.popitem()[1])


@dataclasses.dataclass(frozen=True)
class Fitter:
    """A locus on the device, with the options that its kernel takes."""

    staged: Staged
    options: SusieOptions  # padded
    most_effects: int

    @classmethod
    def of(cls, locus: Locus, options: SusieKeywords) -> "Fitter":
        """Check and stage a locus."""
        staged = locus.stage(options)
        most = _MOST_EFFECTS if "L" not in options and _can_grow(staged.options) else 0
        return cls(staged, pad_options(staged.options, staged.p), most)

    def job(self, trait: Any) -> Job:
        """Return the kernel's arguments."""
        return Job(trait, self.staged.shared, self.options)

    def run(self, trait: Any) -> Fitted:
        """Call the kernel."""
        return self.staged.kernel(*self.job(trait))

    def fit_alone(self, trait: Any, fitted: Any = None, storage: Array | None = None) -> SusieFit:
        """Fit a trait, unless a batch has, and again without spoilers or with more effects."""
        with everyday(), blas_threads(1) if self.staged.small_factors else contextlib.nullcontext():
            fitted = self.run(trait) if fitted is None else fitted
            storage = allocate(self.staged, 1)[0] if storage is None else storage
            fit, spoilers = unpack(self.staged, fitted, storage), list[int]()
            while fit.suspects and _is_mendable(fitted) and len(spoilers) < _MOST_SPOILERS:
                assert self.staged.without
                spoilers += fit.suspects
                trait = self.staged.without(trait, fitted)
                fit = unpack(self.staged, fitted := self.run(trait), storage)
            while len(fit.V) < min(self.most_effects, self.staged.p) and (fit.lbf > _IN_USE).all():
                if _is_stacked(fit):
                    return failed_fit(self.staged, Status.DIVERGED, _STACKED)
                options = dataclasses.replace(self.staged.options, L=2 * len(fit.V))
                staged = dataclasses.replace(self.staged, options=options)
                fitter = Fitter(staged, pad_options(options, staged.p), 0)
                fit = unpack(staged, fitter.run(trait), allocate(staged, 1)[0])
        return dataclasses.replace(fit, suspects=[*fit.suspects, *spoilers]) if spoilers else fit


def _attempt[T](work: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return work(*arguments)
    except (ValueError, MemoryError) as error:
        return error


def _is_mendable(fitted: Fitted) -> bool:
    """Leaving out the strongest variable of a signal would often give a set that misses it."""
    found = fitted.verdict
    return found is not None and bool(found.dispensable and not (found.squared or found.scrambled))


def _is_stacked(fit: SusieFit) -> bool:
    """Effects that learn their own size have no need to share a variable."""
    return 2 * len(set(fit.alpha.argmax(1))) <= len(fit.V)


def _can_grow(options: SusieOptions) -> bool:
    """A prior that is not learnt keeps every effect in use."""
    return options.estimate_prior_variance and options.model_init is None


def spoilt(fit: SusieFit) -> str:
    """Say which variables were left out of a fit for contradicting the LD."""
    return (
        f"left out {describe(list(fit.suspects), fit.names)}, where the sign of z is the opposite "
        "of what the neighbours in LD imply, as when an allele is flipped. Check that z and R "
        "count the same alleles."
    )


def _explained(fit: SusieFit) -> str:
    return f"{fit.reason}.{_REMEDIES.get(fit.status, '')}"


def _fit_traits(fitter: Fitter, count: int) -> list[SusieFit]:
    staged = fitter.staged
    needed = count * 8 * staged.p * (4 * staged.options.effects(staged.p) + 4)
    require_memory(f"Keeping {count:,} fits", needed, "Fit fewer traits in each call.", False)
    storage = allocate(staged, count)  # at once: many small arrays cost a page fault per 4 kB
    width = widest(fitter.job(None), padded_size(staged.p), True) if in_batches() else 1

    def fit_batch(first: int) -> list[SusieFit]:
        fits, checked = {}, {}
        for i in range(first, min(first + width, count)):
            try:
                checked[i] = staged.trait(i)
            except ValueError as error:
                fits[i] = failed_fit(staged, Status.BAD_INPUT, str(error).rstrip("."))
        outputs: Sequence[Any] = [None] * len(checked)
        if width > 1 and checked:
            outputs = run_together(staged.kernel, [*map(fitter.job, checked.values())], width, True)
        for i, output in zip(checked, outputs, strict=True):
            if isinstance(output, MemoryError):
                raise output
            fits[i] = fitter.fit_alone(checked[i], output, storage[i])
        return [fits[i] for i in sorted(fits)]

    # Twice the cores, so that a CPU's kernels keep running while Python unpacks their results.
    starts = range(0, count, width)
    batches = map(fit_batch, starts) if width > 1 else on_threads(fit_batch, starts, 2)
    return [fit for batch in batches for fit in batch]
