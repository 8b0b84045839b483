"""Variable selection in a study: SuSiE and the lasso, and how they are scored."""

from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.susie_options import check_options
from jaxstats.core.ibss.options import parse_options
from jaxstats.core.lasso.cross_validation import cross_validate
from jaxstats.study.kinds.gaussian import Moments, split_into_folds
from jaxstats.study.schema import Declared, MethodTable, inside
from jaxstats.study.scores import Median, Ratio, SetOutcome, read_outcome, write_outcome


class RegressionSample(NamedTuple):
    """One simulated data set."""

    moments: Moments  # of the columns [X, y]
    effects: Any  # (p,) the true ones
    fold_key: jax.Array


class Joins(Declared):
    """Ask how often a variable shares a set with any member of each group."""

    variable: int
    groups: list[Annotated[list[int], pydantic.Field(min_length=1)]]


_SusieStatistic = Literal["credible_sets", "coverage", "power", "set_size", "purity", "mean_pip"]


class SusieMethod(MethodTable):
    """`model = "susie"`."""

    options: dict[str, Any] = {}
    statistics: list[_SusieStatistic] = ["credible_sets", "coverage", "power", "set_size", "purity"]
    median_pip_when: str | None = None
    joins: Joins | None = None

    def check(self, data: Any) -> None:
        """Check the options, and that the variables named exist."""
        p = len(data.effects)
        checked_options(self.options, p)
        with inside("median_pip_when: "):
            _indicators(read_outcome(self.median_pip_when or "none"), p)
        with inside("joins: "):
            if self.joins:
                _indicators([[self.joins.variable], *self.joins.groups], p)
        with inside("published.counts: "):
            for key in self.published.counts if self.published else ():
                _indicators(read_outcome(key) if key.startswith("(") else (), p)

    def fit(self, data: Any, sample: RegressionSample) -> core.SusieResult:
        """Fit from sufficient statistics, exactly as `susie` would from the rows."""
        products = sample.moments.root.T @ sample.moments.root
        options = checked_options(self.options, len(data.effects))
        return core.susie_ss(
            products[:-1, :-1], products[:-1, -1], products[-1, -1], data.n, **options
        )

    def score(self, data: Any, sample: RegressionSample, result: Any) -> dict[str, Any]:
        """Score the sets. A failed fit has none, and so counts against power."""
        sets, truth = result.sets, sample.effects != 0
        members, count = sets.members, sets.valid.sum()
        failed = result.status > core.Status.NOT_CONVERGED
        available: dict[str, dict[str, Any]] = {
            "credible_sets": {"credible sets": SetOutcome(members, truth, failed)},
            **{name.replace(" ", "_"): {name: s} for name, s in set_scores(sets, truth).items()},
            "mean_pip": {"mean PIP of x{}": jnp.where(failed, 0, result.pip)},
        }
        scores = {name: score for key in self.statistics for name, score in available[key].items()}
        if self.median_pip_when:
            outcome = read_outcome(self.median_pip_when)
            wanted = _indicators(outcome, len(truth))
            matches = (members[:, None] == wanted).all(2).any(0).all() & (count == len(wanted))
            name = f"median PIP of x{{}} given {write_outcome(outcome)}"
            scores[name] = Median(result.pip, matches & ~failed)
        for group in self.joins.groups if self.joins else ():
            assert self.joins
            together = (members & _indicators([group], len(truth))).any(1)
            name = f"x{self.joins.variable} joins {write_outcome((tuple(group),))}"
            scores[name] = (members[:, self.joins.variable - 1] & together).any()
        return scores


class LassoMethod(MethodTable):
    """`model = "lasso"`."""

    penalty: Literal["lambda_1se", "lambda_min"] = "lambda_1se"
    nfolds: int = pydantic.Field(10, ge=3)
    statistics: list[Literal["selected", "power", "false_discovery_rate"]] = ["selected"]

    def check(self, data: Any) -> None:
        """Folds stand for their rows only when each is scored as a whole."""
        if data.n < 3 * self.nfolds:
            raise ValueError(f"nfolds: each fold needs 3 rows, and n is {data.n}. Lower it.")

    def fit(self, data: Any, sample: RegressionSample) -> core.LassoResult:
        """Cross-validate on a random split of the rows that the other methods see."""
        folds = split_into_folds(sample.fold_key, sample.moments, data.n, self.nfolds)
        return cross_validate(folds)

    def score(self, data: Any, sample: RegressionSample, result: Any) -> dict[str, Any]:
        """Score the variables picked. A failed fit picks none."""
        coef = result.coef_1se if self.penalty == "lambda_1se" else result.coef_min
        picked = (coef != 0) & (result.status <= core.Status.NOT_CONVERGED)
        truth = sample.effects != 0
        available = {
            "selected": ("x{} selected", picked),
            "power": ("power", Ratio((picked & truth).sum(), truth.sum())),
            "false_discovery_rate": (
                "false discovery rate",
                Ratio((picked & ~truth).sum(), picked.sum()),
            ),
        }
        return dict(available[key] for key in self.statistics)


def checked_options(options: dict[str, Any], p: int) -> dict[str, Any]:
    """Return SuSiE's options as the core takes them, or raise a ValueError."""
    with inside("options: "):
        checked = check_options(options, p)
        try:
            parse_options(checked)
        except TypeError as error:
            raise ValueError(error) from None
    return checked


def set_scores(sets: core.CredibleSets, truth: Any) -> dict[str, Ratio]:
    """Score the credible sets of one fit."""
    members, count = sets.members, sets.valid.sum()
    return {
        "coverage": Ratio((members & truth).any(1).sum(), count),
        "power": Ratio((members.any(0) & truth).sum(), truth.sum()),
        "set size": Ratio(members.sum(), count),
        "purity": Ratio(sets.purity.sum(), count),
    }


def _indicators(groups: Any, p: int) -> Any:
    """Turn lists of variables, numbered from 1, into rows of a mask."""
    mask = np.zeros((len(groups), p), bool)
    for row, group in zip(mask, groups, strict=True):
        if not 1 <= min(group) <= max(group) <= p:
            raise ValueError(f"variables are numbered from 1 to {p}, got {list(group)}.")
        row[np.array(group) - 1] = True
    return mask
