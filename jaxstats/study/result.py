"""A finished study, as tables."""

import dataclasses
from typing import TYPE_CHECKING, Any

from jaxstats.plots.page import as_text
from jaxstats.runner.store import Store
from jaxstats.study.chunks import group_name
from jaxstats.study.summary import Row
from jaxstats.study.tables import opening, tables

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False)
class StudyResult:
    """The results of a study. Printing it shows its tables."""

    summary: dict[str, Any]  # what summary.json holds
    _store: Store | None = None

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
        import pyarrow as pa

        if self._store is None:
            raise ValueError("The replicates were not kept. Pass out= to run_study.")
        if not (paths := self._store.paths(group_name(condition - 1))):
            raise ValueError(f"condition must be from 1 to {len(self.summary['conditions'])}.")
        table = pa.concat_tables(self._store.read(path) for path in paths.values())
        frame: pd.DataFrame = table.to_pandas().set_index("replicate")
        return frame

    def rows(self, table: str) -> list[Row]:
        """Return the rows of one of the tables above.

        Args:
            table: "statistics", "differences" or "credible_sets".
        """
        return [
            {**condition["label"], "method": method["method"], **row}
            for condition in self.summary["conditions"]
            for method in condition["methods"]
            for row in method.get(table, [])
        ]

    def __repr__(self) -> str:
        return as_text([self.summary["study"], *opening(self.summary), *tables(self.summary)])

    def _frame(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows(table))
