"""A finished study, as tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxstats.plots.page import as_text
from jaxstats.runner.store import Store
from jaxstats.study import contents, tidy
from jaxstats.study.chunks import Reader
from jaxstats.study.records import to_table
from jaxstats.study.summary import Row, Tallies, pool
from jaxstats.study.tables import opening, tables

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PRINTED_CONDITIONS = 40


@dataclasses.dataclass(frozen=True, repr=False)
class StudyResult:
    """The results of a study. Printing it shows its tables."""

    summary: dict[str, Any]  # what summary.json holds
    _store: Store | None = None
    _tallies: list[Tallies] = dataclasses.field(default_factory=list, compare=False)

    @property
    def statistics(self) -> "pd.DataFrame":
        """A row for each condition, method and statistic, with its standard error."""
        return self._frame("statistics")

    @property
    def differences(self) -> "pd.DataFrame":
        """Each statistic less the baseline method's, with the standard error of the pair."""
        return self._frame("differences")

    @property
    def credible_sets(self) -> "pd.DataFrame":
        """A row for each combination of credible sets, with how often it occurred."""
        return self._frame("credible_sets")

    def replicates(self, condition: int = 1) -> "pd.DataFrame":
        """Load a row for each stored replicate of a condition.

        Args:
            condition: Counted from 1.
        """
        import pandas as pd

        if self._store is None:
            raise ValueError("This result has no stored replicates. Use one from run_study(out=).")
        if not 1 <= condition <= len(self.summary["conditions"]):
            raise ValueError(f"condition must be from 1 to {len(self.summary['conditions'])}.")
        read, parts = Reader(self._store), contents.unbroken(self._store, condition - 1)
        frames = [to_table(read(part), part.start).to_pandas() for part in parts]
        frame: pd.DataFrame = pd.concat(frames).set_index("replicate")
        return frame

    def pooled(self, *labels: str) -> "StudyResult":
        """Return the result with the conditions that differ only in some labels taken as one.

        Their replicates count as one sample, so the standard errors include the differences
        between those conditions.

        Args:
            *labels: Those to pool over.
        """
        summary, tallies = pool(self.summary, self._tallies, labels)
        return StudyResult(summary, None, tallies)

    def plot(
        self,
        statistic: str | None = None,
        *,
        x: str | None = None,
        methods: Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> "Figure":
        """Return a Matplotlib figure, faceted by condition, with a line for each method.

        Bars span two Monte Carlo standard errors each way.

        Args:
            statistic: Its printed name, or the curve "calibration" or "power_fdr". Default: the
                first.
            x: The label along the axis, while the others make the panels. Default: the one that
                takes the most numbers. A curve has a panel for each condition instead.
            methods: The names of those to draw. Default: all, at most six to a panel.
            where: The values of labels that a condition must have to be drawn.
        """
        from jaxstats.study.figures import plot

        return plot(self.summary, statistic, x, methods, where)

    def rows(self, table: str) -> list[Row]:
        """Return the rows of one of the tables above.

        Args:
            table: "statistics", "differences" or "credible_sets".
        """
        return tidy.rows(self.summary, table)

    def __repr__(self) -> str:
        shown = tables(self.summary, _PRINTED_CONDITIONS)
        return as_text([self.summary["study"], *opening(self.summary), *shown])

    def _frame(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.rows(table))
        return frame.astype({name: float for name in tidy.POINT_COLUMNS if name in frame})
