"""Loci of several ancestries, and of several traits."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, as_array, finite_array
from jaxstats.api.labels import Labels, align, labels_of
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import pad
from jaxstats.api.susie.columns import TraitColumns
from jaxstats.api.susie.ld import LD, PartialLD, as_ld, checked_panel_size
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.options import check_options, check_weights
from jaxstats.api.susie.summaries import (
    checked_errors,
    checked_frequencies,
    checked_sizes,
    checked_z,
)
from jaxstats.core.ibss.association import Association
from jaxstats.core.ibss.joint.kernels import JointSetting, examine_ancestries, fit_ancestries, fit_traits
from jaxstats.core.ibss.joint.models import ancestries_options, traits_options
from jaxstats.core.ibss.joint.patterns import trait_weights
from jaxstats.core.ibss.models import reference_ld, require_one_statistic
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions

_ROUNDING = 1e-6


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
        matrices = _matrices(self.R, first, given := getattr(self, first))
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
            covariance = _covariances("prior_covariance", [self.prior_covariance], table)
        z, n = _statistics(table, z, self.n, matrices, uneven=False)
        columns = Association(z, n, shat, var_y, study, z_method=self.z_method)
        chosen = ancestries_options(check_options(options, matrices[0].p, table.names), K)
        setting = JointSetting(references, covariance)
        examine = functools.partial(examine_ancestries, setting=setting, options=chosen)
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
        table = TraitColumns(ld := as_ld(self.R), "R", "z", self.z)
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
            covariances = _covariances("prior_covariances", self.prior_covariances, table)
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


def checked_correlation(name: str, given: Any, count: int, labels: Labels) -> Array:
    """Return the correlations between traits, in the order of their labels."""
    matrix = _symmetric(name, given, count, labels)
    if np.abs(matrix.diagonal() - 1).max() > _ROUNDING:
        raise ValueError(f"The diagonal of {name} must be 1. Pass correlations, not covariances.")
    if np.linalg.eigvalsh(matrix)[0] < _ROUNDING:
        raise ValueError(
            f"{name} is not positive definite, as when a trait repeats others. Leave that trait "
            "out, or repair the matrix with nearest_pd."
        )
    return matrix


def _symmetric(name: str, given: Any, count: int, labels: Labels) -> Array:
    for axis in (0, 1):
        given = align(name, given, labels, "the columns of z", axis)
    matrix = finite_array(name, given, 2)
    if matrix.shape != (count, count):
        raise ValueError(
            f"{name} must have a row and a column for each of the {count} columns of z, "
            f"but its shape is {matrix.shape}."
        )
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise ValueError(f"{name} is not symmetric. If only one triangle is filled, mirror it.")
    return matrix


def _covariances(name: str, given: Any, table: TraitColumns) -> Array:
    if (
        not hasattr(given, "__len__")
        or hasattr(given, "iloc")
        or not len(given)
        or np.ndim(given[0]) == 1
    ):
        raise ValueError(f"{name} must be a list of matrices. Put a single one in a list.")
    matrices = np.array([_symmetric(name, each, table.count, table.labels) for each in given])
    values = np.linalg.eigvalsh(matrices)
    if (values[:, 0] < -_ROUNDING * values[:, -1]).any() or not matrices.any():
        raise ValueError(f"{name} must be positive semi-definite, and not all 0. Pass covariances.")
    return matrices


def _labels(given: Any, count: int) -> list[Any]:
    labels = labels_of(given, 1)
    return list(range(count) if labels is None else labels)


@contextlib.contextmanager
def _about(column: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"For column {column}: {error}") from None


def _matrices(R: Any, name: str, statistics: Any) -> list[LD]:
    """Stage each ancestry's LD, with labelled ones in the order of the statistics' rows."""
    absent, names = np.isnan(as_array(name, statistics, 2)), labels_of(statistics)
    (p, K), columns = absent.shape, _labels(statistics, absent.shape[1])
    if hasattr(R, "keys") and set(R.keys()) == set(columns) and not hasattr(R, "iloc"):
        R = [R[column] for column in columns]
    if not (isinstance(R, Sequence) or np.ndim(R) == 3) or len(R) != K:
        raise ValueError(
            f"R must hold a matrix for each of the {K} columns of {name}: pass a list of them, "
            "or a dict with the columns' labels."
        )

    def stage(ancestry: tuple[Any, Any, Array]) -> LD:
        column, given, lacking = ancestry
        with _about(column):
            if hasattr(given, "iloc") and names is not None and names.is_unique:
                spare = names[lacking].difference(given.index)  # it may leave out what it lacks
                if len(spare):
                    given = given.reindex(
                        given.index.append(spare), columns=given.columns.append(spare)
                    )
                given = align("R", align("R", given, names, name), names, name, 1)
            if (size := len(given) if np.ndim(given) or isinstance(given, LD) else 0) != p:
                raise ValueError(
                    f"R has {size} rows and {name} {p}. Give each a row for every variable."
                )
            return given if isinstance(given, LD) else PartialLD(given, lacking)

    matrices = list(map(stage, zip(columns, R, absent.T, strict=True)))
    named = [ld.names for ld in matrices if ld.names is not None]
    if named and not all(own.equals(named[0] if names is None else names) for own in named):
        raise ValueError(
            f"The matrices of R list other variables than {name} or each other, or in another "
            "order. Use one order."
        )
    return matrices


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
        with _about(column):
            rows.append(checked_z(own, ld, table.names))
    if n is None:
        raise ValueError("n is required: pass the number of samples behind each column of z.")
    counted = ~np.isnan(rows)[:, : z.shape[1]]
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
        kernel, lambda _: prepare(columns), setting, options, p, table.names, without=without, joined=joined
    )
