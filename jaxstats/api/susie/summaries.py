"""A locus of summary statistics."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, require_number
from jaxstats.api.labels import Labels, describe
from jaxstats.api.staging import pad
from jaxstats.api.susie.batches import in_batches
from jaxstats.api.susie.columns import TraitColumns
from jaxstats.api.susie.ld import LD, PassingLD, as_ld, checked_panel_size
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.options import POSITIVE, check_options
from jaxstats.core.ibss.association import Association
from jaxstats.core.ibss.kernels import fit_association
from jaxstats.core.ibss.models import association_options, reference_ld, require_one_statistic
from jaxstats.core.ibss.options import SusieKeywords


@dataclasses.dataclass(frozen=True, eq=False)
class SummaryLocus:
    """The arguments of `susie_rss`."""

    z: Any = None
    R: Any = None
    n: Any = None
    panel_size: float | None = None
    bhat: Any = None
    shat: Any = None
    var_y: Any = None
    frequencies: tuple[Any, Any] | None = None
    z_method: str = "wald"
    check_ld: bool = True
    prior_variance: float | None = None

    def stage(self, options: SusieKeywords) -> Staged:
        require_one_statistic(self.z, self.bhat, self.shat, self.z_method)
        first = "z" if self.bhat is None else "bhat"
        given = getattr(self, first)
        once = getattr(given, "ndim", 1) == 1 and options.get("unmappable_effects") != "inf"
        passing = once and not isinstance(self.R, LD) and not in_batches()
        ld = PassingLD(self.R) if passing else as_ld(self.R)
        traits = TraitColumns(ld, "R", first, given)
        errors = None if self.shat is None else traits.by_variable("shat", self.shat)
        if errors is not None and len(errors) not in (1, traits.count):
            raise ValueError(
                f"shat has {len(errors)} columns and bhat {traits.count}. They must agree."
            )
        (n, n_rank), var_y = (
            _sample_sizes(traits, self.n, ld),
            traits.by_trait("var_y", self.var_y, 0),
        )
        study, panel = _frequencies(traits, self.frequencies, ld)
        if (variance := self.prior_variance) is not None:
            variance = require_number("prior_variance", variance, *POSITIVE)
        checked = check_options(options, ld.p, traits.names)
        chosen = association_options(checked, n_rank, variance)

        def trait(i: int) -> Association:
            z, shat = traits.values[i], None
            if errors is not None:
                shat = checked_errors(errors[i % len(errors)], traits.names)
                z, shat = z / shat, pad(shat, ld.size, 1)
            z = checked_z(z, ld, traits.names)
            weights = chosen.prior_weights
            if weights is not None and not np.any(weights, where=~np.isnan(z[: ld.p])):
                raise ValueError(
                    "Every variable with a prior weight is left out. Check z and R for NaN."
                )
            spectrum = ld.spectrum(~np.isnan(z)) if chosen.infinitesimal else None
            return Association(z, n(i), shat, var_y(i), study, spectrum, self.z_method)

        def without(trait: Association, fitted: Any) -> Association:
            z = np.where(np.arange(len(trait.z)) == int(fitted.verdict.suspect), np.nan, trait.z)
            spectrum = ld.spectrum(~np.isnan(z)) if chosen.infinitesimal else None
            return dataclasses.replace(trait, z=z, spectrum=spectrum)

        size = ld.panel_size if self.panel_size is None else checked_panel_size(self.panel_size)
        reference = reference_ld(ld.matrix, size, panel, self.check_ld)
        staged = traits.staged(fit_association, trait, reference, chosen, without)
        return dataclasses.replace(staged, small_factors=True)


def _sample_sizes(
    traits: TraitColumns, given: Any, ld: LD
) -> tuple[Callable[[int], Any], int | None]:
    """Return a function that gives trait i's n, and its rank. Equal sizes count as one."""
    if not traits.is_by_variable(given):
        return traits.by_trait("n", given, 2), None if given is None else 0
    sizes = traits.by_variable("n", given)
    if len(sizes) not in (1, traits.count):
        raise ValueError(f"n has {len(sizes)} columns and z {traits.count}. They must agree.")
    counted = ~np.isnan(traits.values) & ld.usable
    sizes = checked_sizes(sizes, counted, traits.names)
    most = sizes.max(1)
    if (~counted | (sizes == most[:, None])).all():
        return lambda i: float(most[i]), 0
    return lambda i: pad(sizes[i], ld.size), 1


def checked_sizes(sizes: Array, counted: Array, names: Labels) -> Array:
    """Return n for each trait and variable, with 0 where it does not count."""
    sizes = np.where(counted, sizes, 0)
    if len(wrong := np.flatnonzero((counted & ~((sizes > 2) & (sizes < np.inf))).any(0))):
        raise ValueError(
            f"n must be a finite number above 2, but it is not at {describe(wrong, names)}. "
            "Set z to NaN to leave a variable out."
        )
    return sizes


def _frequencies(traits: TraitColumns, given: Any, ld: LD) -> list[Any]:
    return [None, None] if given is None else [f[0] for f in checked_frequencies(traits, given, ld)]


def checked_frequencies(traits: TraitColumns, given: Any, ld: LD) -> list[Array]:
    """Return those of the study and of the panel, padded, with a row for each column given."""
    if len(given) != 2:
        raise ValueError("frequencies must be a pair: those of the study, and those of the panel.")
    both = [traits.by_variable("frequencies", each) for each in given]
    if any((np.abs(each - 0.5) > 0.5).any() for each in both):
        raise ValueError("frequencies must be between 0 and 1. Pass NaN for one that is unknown.")
    return [pad(each, ld.size, np.nan) for each in both]


def checked_errors(shat: Array, names: Labels) -> Array:
    """Refuse standard errors that are not positive and finite."""
    if len(wrong := np.flatnonzero((shat <= 0) | np.isinf(shat))):
        raise ValueError(
            f"shat must be positive and finite, but it is not at {describe(wrong, names)}. "
            "Set it to NaN to leave a variable out."
        )
    return shat


def checked_z(z: Array, ld: LD, names: Labels) -> Array:
    """Return z, padded, with NaN for every variable that is left out."""
    z = np.where(ld.usable, z, np.nan)
    if len(infinite := np.flatnonzero(np.isinf(z))):
        raise ValueError(
            f"z is infinite at {describe(infinite, names)}, as when a p-value underflows to 0. "
            "Compute z as the effect over its standard error."
        )
    if np.isnan(z).all():
        raise ValueError("Every z is NaN, or belongs to a NaN row of R. Check both.")
    return pad(z, ld.size, np.nan)
