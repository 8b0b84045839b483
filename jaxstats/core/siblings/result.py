"""What half-sibling regression returns."""

import dataclasses

import jax

from jaxstats.core.numerics import result_record


@dataclasses.dataclass(frozen=True, eq=False)
class SplitSeries[Series, Values, Penalty]:
    """Series split in two. `signal` keeps the mean, and `signal + noise` is the input.

    Both are NaN where the input is, where no sibling was observed, and for a failed series.
    """

    signal: Series  # the input's shape
    noise: Series = dataclasses.field(repr=False)
    penalty: Penalty = dataclasses.field(repr=False)  # (series,)
    coef: Values | None = dataclasses.field(repr=False)  # "ols" without lags: (siblings, series)
    intercept: Values | None = dataclasses.field(repr=False)  # likewise: (series,)
    series_status: Values = dataclasses.field(repr=False)  # (series,) a Status for each


@result_record
class Effects:
    """Of each protected covariate on each series, shape (covariates, series)."""

    estimate: jax.Array  # for counts, a natural log of a fold change
    se: jax.Array
    p: jax.Array  # two-sided


@result_record
class HalfSiblingResult(SplitSeries[jax.Array, jax.Array, jax.Array | None]):
    """The fields of `SplitSeries`. `penalty` is None for a method without one."""

    status: jax.Array  # () the worst of `series_status`
    # These are None unless `extras` names them.
    signal_se: jax.Array | None = None  # the input's shape: the error of the correction
    factors: jax.Array | None = None  # (time, up to 21), of which `n_factors` are not zero
    n_factors: jax.Array | None = None
    effects: Effects | None = None
