"""A finished study: its summary, as tables and as files."""

import csv
import dataclasses
import io
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxstats.runner.files import write_text
from jaxstats.study.summary import Row

if TYPE_CHECKING:
    import pandas as pd

SUMMARY_FORMAT = 1


@dataclasses.dataclass(frozen=True, repr=False)
class StudyResult:
    """The results of a study. Printing it shows its tables."""

    summary: dict[str, Any]  # what summary.json holds

    @property
    def statistics(self) -> "pd.DataFrame":
        """A row for each condition, method and statistic, with its standard error."""
        return self._frame("statistics")

    @property
    def credible_sets(self) -> "pd.DataFrame":
        """A row for each combination of credible sets, with how often it occurred."""
        return self._frame("credible_sets")

    def write(self, folder: Path) -> None:
        """Write summary.json and, if the study counts credible sets, credible_sets.csv."""
        if rows := self._rows("credible_sets"):
            table = io.StringIO()
            writer = csv.DictWriter(table, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
            write_text(folder / "credible_sets.csv", table.getvalue())
        stored = {"format": SUMMARY_FORMAT, **self.summary}
        write_text(folder / "summary.json", json.dumps(stored, indent=1, allow_nan=False) + "\n")

    def __repr__(self) -> str:
        from jaxstats.study.tables import render

        return render(self.summary)

    def _rows(self, table: str) -> list[Row]:
        return [
            {**condition["label"], "method": method["method"], **row}
            for condition in self.summary["conditions"]
            for method in condition["methods"]
            for row in method.get(table, [])
        ]

    def _frame(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows(table))


def claim_folder(folder: Path, header: dict[str, Any]) -> None:
    """Before any work, make sure that the results can be written and would replace no others."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    if not (folder / "summary.json").exists():
        return
    try:
        stored = json.loads((folder / "summary.json").read_bytes())
        same = all(stored[key] == header[key] for key in ("declaration", "seed"))
        same = same and stored["replicates"] <= header["replicates"]
    except (ValueError, KeyError, TypeError):
        same = False
    if not same:
        raise ValueError(
            f"{folder} holds results for another study, another seed or more replicates. "
            "Choose another folder, or delete that one."
        )
