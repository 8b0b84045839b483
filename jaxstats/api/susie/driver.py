"""Fit any locus: pad it, batch its traits for the device, and keep within memory."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.failures import ConvergenceWarning, FailedTraitWarning, MismatchWarning
from jaxstats.api.labels import Labels, describe, listing
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import padded_size
from jaxstats.api.susie.fit import SusieFit, SusieFits
from jaxstats.api.susie.locus import Locus, Staged
from jaxstats.api.susie.options import pad_options
from jaxstats.api.susie.unpacking import allocate, failed_fit, unpack
from jaxstats.core import Status
from jaxstats.core.compiling import compiled_quickly
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions
from jaxstats.runner.pool import core_count, map_in_order

_BATCH_ENTRIES = 2**23  # in each (traits, L, p) array of a batch on an accelerator
_QUICK_COMPILE_BEYOND = 1024  # variables: then products take the time, and they run as fast
_MOST_EFFECTS, _IN_USE = 80, 3  # an effect is in use if its log Bayes factor is above that
_MOST_SPOILERS = 5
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
                first = f"The first: {_explained(fits[found[0]])}"
                warnings.warn(f"{message} {first}", category, stacklevel=3)
        return fits


def fit_locus(locus: Locus, options: SusieKeywords, *, one_of_many: bool = False) -> LocusResult:
    """Fit every trait of a locus. For `one_of_many` loci, whose sizes vary, compile quickly."""
    staged = locus.stage(options)
    quick = one_of_many or staged.p > _QUICK_COMPILE_BEYOND
    kernel = compiled_quickly(staged.kernel) if quick else staged.kernel
    most = _MOST_EFFECTS if "L" not in options and _can_grow(staged.options) else 0
    fitter = _Fitter(staged, kernel, pad_options(staged.options, staged.p), most)
    if staged.traits is not None:
        return LocusResult(_fit_many(fitter, staged.traits), staged.trait_names, True)
    with jax.enable_x64(True):
        trait = staged.trait(0)
        fit = fitter.finish(trait, fitter.run(trait), allocate(staged, 1)[0])
    return LocusResult([fit], None, False)


@dataclasses.dataclass(frozen=True)
class _Fitter:
    staged: Staged
    kernel: Callable[[Any, Any, SusieOptions], Fitted]
    options: SusieOptions  # padded
    most_effects: int

    def run(self, trait: Any) -> Fitted:
        return self.kernel(trait, self.staged.shared, self.options)

    def finish(self, trait: Any, fitted: Fitted, storage: Array) -> SusieFit:
        """Fit again without a few variables that spoil it, or with more effects, if need be."""
        fit, spoilers = unpack(self.staged, fitted, storage), list[int]()
        while fit.suspects and _is_mendable(fitted) and len(spoilers) < _MOST_SPOILERS:
            assert self.staged.without
            spoilers += fit.suspects
            trait = self.staged.without(trait, fitted)
            fit = unpack(self.staged, fitted := self.run(trait), storage)
        while len(fit.V) < min(self.most_effects, self.staged.p) and (fit.lbf > _IN_USE).all():
            options = dataclasses.replace(self.staged.options, L=2 * len(fit.V))
            staged = dataclasses.replace(self.staged, options=options)
            fitter = dataclasses.replace(
                self, staged=staged, options=pad_options(options, staged.p)
            )
            fit = unpack(staged, fitter.run(trait), allocate(staged, 1)[0])
        return dataclasses.replace(fit, suspects=[*fit.suspects, *spoilers]) if spoilers else fit


def _is_mendable(fitted: Fitted) -> bool:
    """Leaving out the strongest variable of a signal would often give a set that misses it."""
    found = fitted.verdict
    return found is not None and bool(found.dispensable and not (found.squared or found.scrambled))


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


def _fit_many(fitter: _Fitter, count: int) -> list[SusieFit]:
    staged = fitter.staged
    needed = count * 8 * staged.p * (4 * staged.options.effects(staged.p) + 4)
    require_memory(f"Keeping {count:,} fits", needed, "Fit fewer traits in each call.")
    width = _batch_width(staged, count)
    storage = allocate(staged, count)  # at once: many small arrays cost a page fault per 4 kB

    def fit_batch(first: int) -> list[SusieFit]:
        fits, checked = {}, {}
        for trait in range(first, min(first + width, count)):
            try:
                checked[trait] = staged.trait(trait)
            except ValueError as error:
                fits[trait] = failed_fit(staged, Status.BAD_INPUT, str(error).rstrip("."))
        with jax.enable_x64(True):  # the scope belongs to the thread
            outputs = _run_batch(fitter.run, list(checked.values()), width)
            for trait, output in zip(checked, outputs, strict=True):
                fits[trait] = fitter.finish(checked[trait], output, storage[trait])
        return [fits[trait] for trait in sorted(fits)]

    # Twice the cores, so that kernels keep running while Python unpacks their results.
    batches = map_in_order(fit_batch, range(0, count, width), 2 * core_count())
    return [fit for batch in batches for fit in batch]


def _batch_width(staged: Staged, count: int) -> int:
    """`vmap` runs both sides of a branch and waits for the slowest fit, which a CPU feels."""
    if jax.default_backend() == "cpu" or staged.options.infinitesimal:
        return 1
    widest = max(_BATCH_ENTRIES // (staged.options.effects(staged.p) * padded_size(staged.p)), 1)
    return min(widest, 1 << (count - 1).bit_length())


def _run_batch(run: Callable[[Any], Fitted], traits: list[Any], width: int) -> list[Fitted]:
    if width == 1 or not traits:
        return [run(trait) for trait in traits]
    filled = traits + traits[:1] * (width - len(traits))
    stacked = jax.vmap(run)(jax.tree.map(lambda *leaves: np.stack(leaves), *filled))
    leaves, structure = jax.tree.flatten(jax.device_get(stacked))
    return [jax.tree.unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(len(traits))]
