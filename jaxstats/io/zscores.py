"""Each row's z-score, from the most exact evidence that the row holds.

`first_reading` is enough where a row's numbers agree. `second_reading` weighs the others,
knowing how each column was rounded.
"""

import decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri_exp

from jaxstats.io import columns
from jaxstats.io.cells import MISSING_CODES
from jaxstats.io.tables import Floats

ROLES = "z beta odds_ratio se ci_lower ci_upper p log10_p chisq score score_variance".split()
PROBLEMS = "", "no statistic", "z and p disagree", "z and the effect differ in sign", "no sign"
_LN10, _WIDTH_95 = np.log(10), 2 * 1.959964
_LEAST_P, _ITS_Z = 1e-300, 37  # near the end of double precision
# What programs write for any smaller p, as logarithms.
_EPSILONS = np.log([2e-16, 2.2e-16, 2.22e-16])
_LEAST_FLOATS = np.log([4.9, 4.94, 5, 9.88, 2.2e16, 2.225e16, 2.23e16]) - 324 * _LN10
_SAMPLED = 1000


class Reading(NamedTuple):
    """For each row."""

    z: Floats
    strength: Floats  # the largest |z| that it may have, for a row that can't be used
    problem: np.ndarray  # a place in `PROBLEMS`


class _Size(NamedTuple):
    """A value of |z|, and the bounds that rounding leaves it. NaN where there is none."""

    value: Floats
    low: Floats
    high: Floats

    def replaced(self, where: np.ndarray, other: "_Size") -> "_Size":
        if not where.any():
            return self
        return _Size(*(np.where(where, new, old) for new, old in zip(other, self, strict=True)))

    def narrowed(self, other: "_Size") -> "_Size":
        """Take the other where this is lacking, or where it is finer and consistent."""
        if np.isnan(other.value).all():
            return self
        if np.isnan(self.value).all():
            return other
        width = self.high - self.low
        finer = (other.high - other.low < width) & (width > _slack(self.value))
        consistent = (other.low <= self.high) & (other.high >= self.low)
        better = np.isnan(self.value) | (finer & consistent)
        return self.replaced(np.isfinite(other.value) & better, other)


@np.errstate(all="ignore")
def first_reading(block: pa.Table) -> tuple[Floats, np.ndarray]:
    """Return z as it is written, and mark the rows whose other numbers leave it in doubt."""
    written, ratio = _as_written(block)
    z = written + np.zeros(len(block))
    size, p = np.abs(z), _p(block)
    slack = _slack(size)
    from_p = _quantile(_filled(_log10_p(block), np.log(p)))
    doubtful = ~np.isfinite(z) | (np.abs(size - from_p) > slack)
    if "z" in block.column_names:
        doubtful |= (np.abs(z - ratio) > slack) | (z * _effect(block) < 0)
    if {"p", "log10_p", "chisq", "score"} & {*block.column_names}:
        doubtful |= np.isnan(from_p)
    return z, doubtful


@np.errstate(all="ignore")
def may_reach(block: pa.Table, least_z: float, least_p: float) -> np.ndarray:
    """Mark, at little cost, every row whose z may turn out so large."""
    marked = ~np.broadcast_to(np.abs(_as_written(block)[0]) < 0.7 * least_z, len(block))
    if "log10_p" in block.column_names:
        marked |= _log10_p(block) < np.log(2 * least_p)
    return np.asarray(marked | (_p(block) < 2 * least_p))


@np.errstate(all="ignore")
def second_reading(block: pa.Table, n: Floats, reach: float) -> Reading:
    """Weigh the evidence of rows in doubt. Those of one file go together, to show its rounding.

    `reach` is the largest |z| of the other rows, whose p could still be written.
    """
    given, effect, score = _numbers(block, "z"), _effect(block), _numbers(block, "score")
    direct = _rounded(np.abs(given)).narrowed(_wald(block))
    direct = _Size(*(np.broadcast_to(part, len(n)) for part in direct))
    from_p, floored = _from_p(block, direct)
    chisq = _Size(*np.sqrt(_rounded(_numbers(block, "chisq"))))
    variance = _rounded(_numbers(block, "score_variance"))
    tested = chisq.narrowed(_quotient(_rounded(np.abs(score)), _Size(*np.sqrt(variance))))
    exact_p = _on_scale_of(direct, from_p.replaced(floored, _rounded(np.full(1, np.nan))), n)
    size = direct.narrowed(exact_p).narrowed(tested)

    # Where p underflows, programs that derive the standard error from it make that too large.
    other = exact_p.replaced(floored, tested)
    confirmed = np.abs(tested.value / from_p.value - 1) < 0.01
    size = size.replaced((other.low > 1.02 * size.high) & ((other.low > _ITS_Z) | confirmed), other)

    reach = min(np.nanmax(from_p.value, initial=reach), _ITS_Z)
    zero = floored & np.isnan(from_p.value) & (size.value > 5)
    from_p = from_p.replaced(zero, _around(np.array([reach]), np.zeros(1)))

    signed = _filled(np.where(given == 0, np.nan, given), np.where(effect == 0, np.nan, effect))
    score = np.where(np.abs(tested.value - size.value) > 0.3 * size.value, np.nan, score)
    signed = _filled(_filled(signed, score), _filled(effect, given))
    signless = np.isnan(signed) | ((signed == 0) & ~np.signbit(signed))
    z = np.where(signless, np.where(signed == 0, 0.0, np.nan), np.copysign(size.value, signed))
    freedom = np.minimum(0.8 * np.where(n > 0, n, 100), 1e12)
    least = 0.85 * np.sqrt(freedom * np.log1p(size.value**2 / freedom)) - 0.3  # p may be a t's
    problem = np.select(
        [
            ~np.isfinite(size.value) | np.isnan(signed),
            ((from_p.high < least) & ~floored) | (from_p.low > 1.15 * size.value + 0.3),
            given * effect < 0,
            signless & (size.value > 1),
        ],
        [1, 2, 3, 4],
    )
    unbounded = (floored | (_numbers(block, "se") == 0)) & np.isnan(size.value) & (effect != 0)
    unbounded |= zero & (problem == 2)
    strength = np.where(unbounded, np.inf, np.fmax(size.value, from_p.value))
    return Reading(np.where(np.isin(problem, (1, 4)), np.nan, z), strength, problem)


def _slack(size: Floats) -> Floats:
    """Return the error in z that moves a log Bayes factor by a hundredth."""
    return 0.01 / np.maximum(size, 2)


def _numbers(block: pa.Table, role: str) -> Floats:
    """Return a column's numbers, or a single NaN to broadcast if the file has no such column."""
    if role not in block.column_names:
        return np.full(1, np.nan)
    values = columns.numbers(block, role)
    if (odd := (values <= -99) | (values == np.inf)).any():
        values = np.where(odd & np.isin(values, (*MISSING_CODES, -np.inf, np.inf)), np.nan, values)
    return values


def _filled(first: Floats, second: Floats) -> Floats:
    return np.where(lacking, second, first) if (lacking := np.isnan(first)).any() else first


def _effect(block: pa.Table) -> Floats:
    beta = _numbers(block, "beta")
    if "odds_ratio" not in block.column_names:
        return beta
    if ((ratio := _numbers(block, "odds_ratio")) < 0).any():
        raise ValueError("an odds ratio is negative. If it is a beta, map it as beta=")
    return _filled(beta, np.log(np.where(ratio > 0, ratio, np.nan)))


def _as_written(block: pa.Table) -> tuple[Floats, Floats]:
    """Return the z column, filled in from the next; and the effect over its standard error."""
    se = _numbers(block, "se")
    ratio = np.where(se > 0, _effect(block) / se, np.nan)
    return _filled(_numbers(block, "z"), ratio) if "z" in block.column_names else ratio, ratio


def _p(block: pa.Table) -> Floats:
    try:
        p = _numbers(block, "p")
    except ValueError:  # perhaps a bound, like <1e-300
        p = columns.numbers(pa.table({"p": pc.utf8_ltrim(columns.text(block, "p"), "< ")}), "p")
    return np.where(p <= 1, p, np.nan)


def _log10_p(block: pa.Table) -> Floats:
    """Return ln p. Programs differ in the sign that they give log10 p."""
    return np.asarray(-_LN10 * np.abs(_numbers(block, "log10_p")))


def _quantile(log_p: Floats) -> Floats:
    return np.asarray(np.abs(ndtri_exp(log_p - np.log(2))))


def _half_unit(values: Floats) -> Floats:
    """Return the rounding error of a column printed to fixed decimals or significant digits."""
    known = np.abs(values[np.isfinite(values) & (values != 0)])
    sample = known[:: len(known) // _SAMPLED + 1].tolist() or [1.0]
    forms = [decimal.Decimal(repr(value)).normalize().as_tuple() for value in sample]
    last, digits = min(int(f.exponent) for f in forms), max(len(f.digits) for f in forms)
    place = np.fmax(np.floor(np.log10(np.abs(values))) - digits + 1, min(last, 0))
    return np.asarray(10.0 ** np.minimum(place, 0) / 2)


def _around(values: Floats, error: Floats) -> _Size:
    return _Size(values, np.maximum(values - error, 0), values + error)


def _rounded(values: Floats) -> _Size:
    return _around(np.where(values >= 0, values, np.nan), _half_unit(values))


def _quotient(top: _Size, bottom: _Size) -> _Size:
    value = np.where(bottom.value > 0, top.value / bottom.value, np.nan)
    return _Size(value, top.low / bottom.high, top.high / bottom.low)


def _wald(block: pa.Table) -> _Size:
    """A 95% confidence interval stands in for a missing standard error."""
    beta, ratio = _numbers(block, "beta"), _numbers(block, "odds_ratio")
    effect = _rounded(np.abs(beta)).narrowed(
        _around(np.abs(np.log(np.where(ratio > 0, ratio, np.nan))), _half_unit(ratio) / ratio)
    )
    lower, upper = _numbers(block, "ci_lower"), _numbers(block, "ci_upper")
    of_beta, error = (lower < beta) & (beta < upper), _half_unit(lower) + _half_unit(upper)
    width = np.where(of_beta, upper - lower, np.log(upper / lower))
    spread = _around(width / _WIDTH_95, np.where(of_beta, error, error / lower) / _WIDTH_95)
    se = _rounded(_numbers(block, "se"))
    return _quotient(effect, se.replaced(~(se.value > 0), spread))


def _from_p(block: pa.Table, direct: _Size) -> tuple[_Size, np.ndarray]:
    """Return the |z| that p implies, and mark where p is only a bound on the true one."""
    p, logged = np.broadcast_to(_p(block), len(block)), _log10_p(block)
    log_p, error = np.log(p), _half_unit(p) / p
    written = columns.text(block, "p")
    for row in np.flatnonzero(p < _LEAST_P):  # the text holds what a float can't
        exact = written[row].as_py().lstrip("< ").replace(",", ".").replace("−", "-")
        log_p[row], error[row] = float(decimal.Decimal(exact).ln()), 0.05
    logged_error = _LN10 * _half_unit(_numbers(block, "log10_p"))
    finer = np.isfinite(logged) & ~((error < logged_error) & (p >= _LEAST_P)) | np.isnan(log_p)
    log_p, error = np.where(finer, logged, log_p), np.where(finer, logged_error, error)

    size, least = _quantile(log_p), log_p == np.nanmin(log_p, initial=0)
    lowest, highest = np.nanmax(direct.low[least], initial=0), direct.high[least]
    shared = least & (highest < lowest).any()  # by rows whose statistics differ
    power = (log_p < -99 * _LN10) & (np.abs(log_p / _LN10 - np.round(log_p / _LN10)) < 1e-9)
    doubted = (shared | power | _among(log_p, _EPSILONS)) & ~(direct.low <= size)
    bounded = pc.starts_with(written, "<").to_numpy(False) & ~finer
    floored = np.isneginf(log_p) | _among(log_p, _LEAST_FLOATS) | bounded | doubted
    size = np.where(np.isfinite(size), size, np.nan)
    return _around(size, error / (size + 0.8)), floored


def _among(log_p: Floats, known: Floats) -> np.ndarray:
    found = log_p < known.max() + 1
    found[found] = (np.abs(log_p[found, None] - known) < 1e-3).any(1)
    return np.asarray(found)


def _on_scale_of(direct: _Size, from_p: _Size, n: Floats) -> _Size:
    """Turn normal quantiles into those of t, if the file's own statistics show p to be a t's."""
    if not (n > 10).any():
        return from_p
    freedom = np.where(n > 10, n - 2, 1e12)
    as_t = _Size(*np.sqrt(freedom * np.expm1(np.square(from_p) / (freedom - 0.5))))
    scale = np.hypot(direct.high - direct.low, from_p.high - from_p.low) / 2 + 0.02
    misfit = [
        np.nansum(np.minimum(((each.value - direct.value) / scale) ** 2, 4))
        for each in (from_p, as_t)
    ]
    return as_t if misfit[1] < misfit[0] - 1 else from_p
