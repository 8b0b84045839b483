"""Variable selection in a study: SuSiE and the lasso."""

import math
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.susie.options import check_options
from jaxstats.core.ibss.options import parse_options
from jaxstats.runner.products import correlations
from jaxstats.study.kinds.linear import LinearData
from jaxstats.study.kinds.selection_scores import (
    OF_SETS,
    rates,
    set_statistic,
    statistic_of,
    without_repeats,
)
from jaxstats.study.schema import Declared, MethodTable, inside
from jaxstats.study.scores import Median, SetOutcome, read_outcome, write_outcome

_FEW_VARIABLES = 20  # beyond this, a row for each variable or combination of sets says little


class Joins(Declared):
    """Ask how often a variable shares a set with any member of each group."""

    variable: int
    groups: list[Annotated[list[int], pydantic.Field(min_length=1)]]


_SusieStatistic = Literal[
    "credible_sets",
    "coverage",
    "power",
    "set_size",
    "median_set_size",
    "purity",
    "median_purity",
    "mean_correlation",
    "mean_pip",
    "calibration",
    "power_fdr",
    "power_fdr_curve",
    "bias",
    "squared_error",
]


class SusieMethod(MethodTable):
    """`model = "susie"`."""

    options: dict[str, Any] = {}
    statistics: list[_SusieStatistic] | None = None
    median_pip_when: str | None = None
    joins: Joins | None = None

    def check(self, data: LinearData) -> None:
        """Check the options, and that the variables named exist."""
        p = data.shape[1]
        self._options(data)
        with inside("median_pip_when: "):
            _indicators(read_outcome(self.median_pip_when or "none"), p)
        with inside("joins: "):
            if self.joins:
                _indicators([[self.joins.variable], *self.joins.groups], p)
        with inside("published.counts: "):
            for key in self.published.counts if self.published else ():
                _indicators(read_outcome(key) if key.startswith("(") else (), p)

    def fit(self, data: LinearData, sample: Any) -> core.SusieResult:
        """Fit from sufficient statistics, exactly as `susie` would from the rows."""
        return core.susie_ss(*data.products(sample), **self._options(data))

    def _options(self, data: LinearData) -> dict[str, Any]:
        tied = {"L": max(data.true_effects, 1)} if self.options.get("L") == "causal" else {}
        return checked_options(self.options | tied, data.shape[1])

    def score(self, data: LinearData, sample: Any, result: Any) -> dict[str, Any]:
        """Score the fit. A failed one has found nothing, and so counts against power."""
        truth, failed = sample.effects != 0, result.status > core.Status.NOT_CONVERGED
        sets, valid = result.sets, result.sets.valid & ~failed
        members = sets.members & ~failed
        pip, coef = (_unless_failed(x, failed) for x in (result.pip, result.coef))
        usual = ["credible_sets"] * _is_small(data) + ["coverage", "power", "set_size", "purity"]
        scores: dict[str, Any] = {}
        for name in usual if self.statistics is None else self.statistics:
            if name == "credible_sets":
                scores["credible sets"] = SetOutcome(members, truth, failed)
            elif name in OF_SETS:
                scores |= set_statistic(name, sets, valid, truth)
            else:
                values = coef if name in ("bias", "squared_error") else pip
                scores |= statistic_of(name, values, sample.effects, failed)
        if self.median_pip_when:
            outcome = read_outcome(self.median_pip_when)
            given = _indicators(outcome, len(truth))
            matches = (members[:, None] == given).all(2).any(0).all()
            matches &= (members.any(1).sum() == len(given)) & ~failed
            scores[f"median PIP of x{{}} given {write_outcome(outcome)}"] = Median(pip, matches)
        for group in self.joins.groups if self.joins else ():
            assert self.joins
            together = (members & _indicators([group], len(truth))).any(1)
            name = f"x{self.joins.variable} joins {write_outcome((tuple(group),))}"
            scores[name] = (members[:, self.joins.variable - 1] & together).any()
        return without_repeats(scores)


class SummaryMethod(SusieMethod):
    """`model = "susie_rss"`: each variable's own regression, with LD from the sample or a panel."""

    ld: Literal["panel", "sample"] | None = None  # default: the panel, if the data have one
    check_ld: bool = True
    ld_error: bool = True  # whether to allow for a panel's

    def check(self, data: LinearData) -> None:
        """Check that there is a panel, if one is asked for."""
        super().check(data)
        if self.ld == "panel" and not data.panel:
            raise ValueError("ld: the data have no panel. Declare its size, as in panel = 500.")

    def fit(self, data: LinearData, sample: Any) -> core.SusieResult:
        """Leave out a variable that is constant in the sample or in the panel."""
        XtX, Xty, yty, n = data.products(sample)
        from_panel = bool(data.panel) and self.ld != "sample"
        reference = data.panel_products(sample) if from_panel else XtX
        squares = XtX.diagonal()
        bhat = Xty / squares
        return core.susie_rss(
            R=correlations(reference),
            n=n,
            panel_size=data.panel if from_panel and self.ld_error else math.inf,
            bhat=bhat,
            shat=jnp.sqrt((yty - bhat * Xty) / (n - 2) / squares),
            var_y=yty / (n - 1),
            check_ld=self.check_ld,
            **self._options(data),
        )


_LassoStatistic = Literal[
    "selected", "power", "false_discovery_rate", "power_fdr_curve", "bias", "squared_error"
]


class LassoMethod(MethodTable):
    """`model = "lasso"`."""

    penalty: Literal["lambda_1se", "lambda_min"] = "lambda_1se"
    nfolds: int = pydantic.Field(10, ge=3)
    lambda_min_ratio: float | None = pydantic.Field(None, gt=0, lt=1)
    statistics: list[_LassoStatistic] | None = None

    def check(self, data: LinearData) -> None:
        """Folds stand for their rows only when each is scored as a whole."""
        if data.shape[0] < 3 * self.nfolds:
            raise ValueError(f"nfolds: each fold needs 3 rows, and n is {data.shape[0]}. Lower it.")

    def fit(self, data: LinearData, sample: Any) -> core.LassoResult:
        """Cross-validate on the rows that the other methods see."""
        return data.lasso(sample, self.nfolds, self.lambda_min_ratio)

    def score(self, data: LinearData, sample: Any, result: Any) -> dict[str, Any]:
        """Score the variables picked. A failed fit picks none."""
        coef = result.coef_1se if self.penalty == "lambda_1se" else result.coef_min
        failed = result.status > core.Status.NOT_CONVERGED
        usual = ["selected"] if _is_small(data) else ["power", "false_discovery_rate"]
        scores: dict[str, Any] = {}
        for name in usual if self.statistics is None else self.statistics:
            if name == "power_fdr_curve":
                false, power = rates((result.coef_path != 0) & ~failed, sample.effects != 0)
                scores |= {"FDR at path step {}": false, "power at path step {}": power}
            else:
                scores |= statistic_of(name, jnp.where(failed, 0, coef), sample.effects)
        return scores


SELECTORS: dict[str, type[MethodTable]] = {
    "susie": SusieMethod,
    "susie_rss": SummaryMethod,
    "lasso": LassoMethod,
}


def checked_options(options: dict[str, Any], p: int) -> dict[str, Any]:
    """Return SuSiE's options as the core takes them, or raise a ValueError."""
    with inside("options: "):
        checked = check_options(options, p)
        try:
            parse_options(checked)
        except TypeError as error:
            raise ValueError(error) from None
    return checked


def _is_small(data: LinearData) -> bool:
    return data.shape[1] <= _FEW_VARIABLES and data.effects is not None


@jax.jit
def _unless_failed(values: jax.Array, failed: jax.Array) -> jax.Array:
    return jnp.where(failed, 0, jnp.nan_to_num(values))


def _indicators(groups: Any, p: int) -> Any:
    """Turn lists of variables, numbered from 1, into rows of a mask."""
    mask = np.zeros((len(groups), p), bool)
    for row, group in zip(mask, groups, strict=True):
        if not 1 <= min(group) <= max(group) <= p:
            raise ValueError(f"variables are numbered from 1 to {p}, got {list(group)}.")
        row[np.array(group) - 1] = True
    return mask
