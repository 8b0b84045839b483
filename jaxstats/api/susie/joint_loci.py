"""Loci of several ancestries, and of several traits."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, as_array
from jaxstats.api.labels import align
from jaxstats.api.memory import require_memory
from jaxstats.api.scope import everyday
from jaxstats.api.staging import pad
from jaxstats.api.susie.columns import TraitColumns
from jaxstats.api.susie.joint_matrices import (
    about,
    checked_correlation,
    checked_covariances,
    staged_matrices,
)
from jaxstats.api.susie.ld import LD, as_matrix, checked_panel_size
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.options import check_options, check_weights
from jaxstats.api.susie.summaries import (
    checked_errors,
    checked_frequencies,
    checked_sizes,
    checked_z,
)
from jaxstats.core.ibss.association import Association
from jaxstats.core.ibss.joint.kernels import (
    JointSetting,
    examine_ancestries,
    fit_ancestries,
    fit_traits,
)
from jaxstats.core.ibss.joint.models import ancestries_options, traits_options
from jaxstats.core.ibss.joint.patterns import trait_weights
from jaxstats.core.ibss.models import reference_ld, require_one_statistic
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions


@dataclasses.dataclass(frozen=True, eq=False)
class AncestriesLocus:
    """The arguments of `susie_ancestries`."""

    z: Any = None
    R: Any = None
    n: Any = None
    prior_covariance: Any = None
    bhat: Any = None
    shat: Any = None
    var_y: Any = None
    panel_size: Any = None
    frequencies: Any = None
    z_method: str = "wald"
    check_ld: bool = True

    def stage(self, options: SusieKeywords) -> Staged:
        require_one_statistic(self.z, self.bhat, self.shat, self.z_method)
        first = "z" if self.bhat is None else "bhat"
        matrices = staged_matrices(self.R, first, given := getattr(self, first))
        table = TraitColumns(matrices[0], "R", first, given)
        z, shat, var_y, K = table.values, None, None, table.count
        if self.shat is not None:
            shat = _by_column(table, "shat", table.by_variable("shat", self.shat))
            z = z / np.array([checked_errors(row, table.names) for row in shat])
            shat = pad(np.nan_to_num(shat, nan=1), len(matrices[0].matrix), 1)
        if self.var_y is not None:
            var_y = np.array(list(map(table.by_trait("var_y", self.var_y, 0), range(K))))
        study, panel = None, [None] * K
        if self.frequencies is not None:
            both = checked_frequencies(table, self.frequencies, matrices[0])
            study, panel = (_by_column(table, "frequencies", each) for each in both)  # type: ignore[assignment]
        sizes = align("panel_size", self.panel_size, table.labels, "the ancestries")
        sizes = list(sizes) if np.ndim(sizes) else [sizes] * K
        if len(sizes) != K:
            raise ValueError(
                f"panel_size has {len(sizes)} entries. Pass one, or one for each of {K} columns."
            )
        references = tuple(
            reference_ld(ld.matrix, checked_panel_size(size) or ld.panel_size, own, self.check_ld)
            for ld, size, own in zip(matrices, sizes, panel, strict=True)
        )
        covariance = None
        if self.prior_covariance is not None:
            covariance = checked_covariances("prior_covariance", [self.prior_covariance], table)
        z, n = _statistics(table, z, self.n, matrices, uneven=False)
        columns = Association(z, n, shat, var_y, study, z_method=self.z_method)
        chosen = ancestries_options(check_options(options, matrices[0].p, table.names), K)
        setting = JointSetting(references, covariance)

        @everyday()
        def examine(columns: Association) -> Any:
            return examine_ancestries(columns, setting, chosen)

        return _staged(table, fit_ancestries, columns, setting, chosen, examine)


@dataclasses.dataclass(frozen=True, eq=False)
class TraitsLocus:
    """The arguments of `susie_traits`."""

    z: Any
    R: Any
    n: Any
    residual_correlation: Any = None
    prior_covariances: Any = None
    mixture_weights: Any = None
    panel_size: float | None = None
    frequencies: Any = None
    z_method: str = "wald"
    check_ld: bool = True

    def stage(self, options: SusieKeywords) -> Staged:
        require_one_statistic(self.z, None, None, self.z_method)
        as_array("z", self.z, 2)
        table = TraitColumns(ld := as_matrix(self.R), "R", "z", self.z)
        T, missing = table.count, np.isnan(table.values[:, ld.usable])
        z, n = _statistics(table, table.values, self.n, [ld] * T, (missing != missing[0]).any())
        study = panel = covariances = weights = None
        if self.frequencies is not None:
            study, panels = checked_frequencies(table, self.frequencies, ld)
            study, panel = (
                _by_column(table, "frequencies", study if len(study) > 1 else study.repeat(T, 0)),
                panels[0],
            )
        if self.prior_covariances is not None:
            covariances = checked_covariances("prior_covariances", self.prior_covariances, table)
        count = len(trait_weights(T) if covariances is None else covariances)
        if self.mixture_weights is not None:
            weights = check_weights("mixture_weights", self.mixture_weights, count, "patterns")
        residual = np.eye(T)
        if self.residual_correlation is not None:
            residual = checked_correlation(
                "residual_correlation", self.residual_correlation, T, table.labels
            )
        chosen = traits_options(check_options(options, ld.p, table.names), T)
        dense = count - T if covariances is None else count
        needed = 16 * chosen.L * dense * z.size * (T if n.ndim == 2 else 1)
        require_memory(f"A fit of {T} traits", needed, "Use fewer traits, or a smaller region.")
        size = checked_panel_size(self.panel_size) or ld.panel_size
        reference = reference_ld(ld.matrix, size, panel, self.check_ld)
        setting = JointSetting((reference,), covariances, weights, residual)
        columns = Association(z, n, frequency=study, z_method=self.z_method)
        return _staged(table, fit_traits, columns, setting, chosen)


def _by_column(table: TraitColumns, name: str, values: Array) -> Array:
    if len(values) != table.count:
        raise ValueError(f"{name} has {len(values)} columns and z {table.count}. They must agree.")
    return values


def _statistics(
    table: TraitColumns, z: Array, n: Any, matrices: list[LD], uneven: Any
) -> tuple[Array, Array]:
    """Return z and n, padded. n has an entry for each z if it varies, or if `uneven` asks."""
    rows = []
    columns = range(table.count) if table.labels is None else table.labels
    for column, own, ld in zip(columns, z, matrices, strict=True):
        with about(column):
            rows.append(checked_z(own, ld, table.names))
    if n is None:
        raise ValueError("n is required: pass the number of samples behind each column of z.")
    counted = ~np.isnan(np.array(rows))[:, : z.shape[1]]
    if np.ndim(n) == 2:
        sizes = _by_column(table, "n", table.by_variable("n", n))
    else:
        sizes = np.array(list(map(table.by_trait("n", n, 2), range(table.count))))[:, None]
    sizes = checked_sizes(sizes, counted, table.names)
    even = not uneven and (~counted | (sizes == sizes.max(1, keepdims=True))).all()
    return np.array(rows), sizes.max(1) if even else pad(sizes, len(rows[0]))


def _staged(
    table: TraitColumns,
    kernel: Any,
    columns: Association,
    setting: JointSetting,
    options: SusieOptions,
    prepare: Callable[[Association], Any] = lambda columns: columns,
) -> Staged:
    p, weights = table.values.shape[1], options.prior_weights
    if weights is not None and not np.any(weights, where=~np.isnan(columns.z[:, :p]).all(0)):
        raise ValueError("Every variable with a prior weight is left out. Check z and R for NaN.")

    latest = columns

    def without(_: Any, fitted: Any) -> Any:
        """Only the z that contradicts the LD goes, which leaves traits with a gap."""
        nonlocal latest
        z, n = latest.z.copy(), latest.n
        z[int(fitted.column), int(fitted.verdict.suspect)] = np.nan
        if kernel is fit_traits and n.ndim == 1:
            n = np.broadcast_to(n[:, None], z.shape)
        return prepare(latest := dataclasses.replace(latest, z=z, n=n))

    joined = list(range(table.count) if table.labels is None else table.labels)
    return Staged(
        kernel,
        lambda _: prepare(columns),
        setting,
        options,
        p,
        table.names,
        without=without,
        joined=joined,
    )
