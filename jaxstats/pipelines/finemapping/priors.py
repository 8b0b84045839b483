"""Prior weights for each locus: from a file, or learnt from annotations."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxstats.api.failures import FailedTraitWarning
from jaxstats.api.scope import on_threads
from jaxstats.api.susie.prior import learn_prior
from jaxstats.core.ibss.options import SusieKeywords
from jaxstats.io.columns import ColumnFile, numbers, text
from jaxstats.io.variants import NO_ID
from jaxstats.pipelines.finemapping.loci import Plan, Prepared, Refusal

_ID = "variant_id", "SNP", "ID", "rsid", "MarkerName"
_WEIGHT = "weight", "prior_weight", "prior", "SNPVAR"
_DESCRIBING = "CHR CHROM chromosome BP POS position CM A1 A2 REF ALT allele1 allele2".split()


def read_weights(path: Path, ids: pd.Series) -> pd.Series:
    """Return the prior weights of those variants that the file lists."""
    file = ColumnFile(path)
    column = file.find(*_WEIGHT) or (file.names[1] if len(file.names) == 2 else None)
    if column is None:
        raise ValueError(f"{path} needs a column named one of: {', '.join(_WEIGHT)}.")
    weights = _by_id(file, [column], ids)[column].dropna()
    if (weights < 0).any():
        raise ValueError(f"{path} has a negative weight. Give probabilities, not logarithms.")
    return weights


def weights_for(locus: Prepared, known: pd.Series) -> tuple[np.ndarray, str]:
    """Return the weights of a locus's variants, and a note if some had none."""
    found = _rows_of(locus, known.index)
    if (lacking := (found < 0).sum()) > len(found) / 2:
        raise Refusal(
            "failed", f"{lacking:,} of {len(found):,} variants have no prior weight. List them."
        )
    weights = known.to_numpy()[found]
    note = f"{lacking:,} variant(s) without a prior weight got the median." * bool(lacking)
    return np.where(found < 0, np.median(weights[found >= 0]), weights), note


def read_annotations(path: Path, ids: pd.Series) -> pd.DataFrame:
    """Return the annotations of those variants that the file lists."""
    file = ColumnFile(path)
    others = {file.find(name) for name in (*_ID, *_DESCRIBING)}
    if not (columns := [name for name in file.names if name and name not in others]):
        raise ValueError(f"{path} has no annotations. Add a column of numbers for each.")
    return _by_id(file, columns, ids).fillna(0)


def learn_weights(
    plan: Plan, annotations: pd.DataFrame, options: SusieKeywords
) -> tuple[dict[int, pd.Series], pd.DataFrame]:
    """Return the weights of each locus that can be fitted, and the enrichments."""
    values = np.vstack([annotations, np.zeros(annotations.shape[1])])  # for unlisted variants

    def annotate(index: int) -> pd.DataFrame | None:
        try:
            locus = plan.task(index)()
        except ValueError:  # it is reported when its turn comes
            return None
        rows = values[_rows_of(locus, annotations.index)]
        return (
            None
            if isinstance(locus.locus, Refusal)
            else pd.DataFrame(rows, locus.variants.variant_id)
        )

    every = on_threads(annotate, range(len(plan.regions)))
    tables = {index: table for index, table in enumerate(every) if table is not None}
    if len(tables) < 2:
        raise ValueError("--annotations needs two usable loci, and learns little from under 50.")
    loci = _OnDemand(lambda index: plan.task(index)().locus, list(tables))
    with warnings.catch_warnings(action="ignore", category=FailedTraitWarning):
        prior = learn_prior(
            loci, [table.to_numpy() for table in tables.values()], **cast(Any, options)
        )
    weights = {
        index: pd.Series(np.asarray(learnt), table.index)
        for (index, table), learnt in zip(tables.items(), prior.weights, strict=True)
    }
    return weights, prior.to_frame().set_axis(annotations.columns.rename("annotation"))


class _OnDemand(Sequence[Any]):
    """Loci that are asked for each time, so that not all need be in memory."""

    def __init__(self, load: Callable[[int], Any], indices: list[int]) -> None:
        self._load, self._indices = load, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: Any) -> Any:
        return self._load(self._indices[place])


def _rows_of(locus: Prepared, known: pd.Index) -> np.ndarray:
    first, second = (
        known.get_indexer(pd.Index(locus.variants[key])) for key in ("variant_id", "sumstats_id")
    )
    return np.where(first >= 0, first, second)


def _by_id(file: ColumnFile, columns: list[str], ids: pd.Series) -> pd.DataFrame:
    if not (key := file.find(*_ID)):
        raise ValueError(
            f"{file.path} needs a header with a column named one of: {', '.join(_ID)}."
        )
    wanted = pa.array(ids[~ids.isin(NO_ID)].unique(), pa.string())

    def convert(block: pa.Table) -> pd.DataFrame:
        block = block.filter(pc.is_in(text(block, key), wanted))
        return pd.DataFrame({c: numbers(block, c) for c in columns}, text(block, key).to_pylist())

    table: pd.DataFrame = pd.concat(file.map({name: name for name in (key, *columns)}, convert))
    if table.empty or np.isinf(table.to_numpy()).any():
        raise ValueError(f"{file.path} must list the loci's variants by ID, with finite numbers.")
    return table.groupby(level=0, sort=False).mean()  # the alleles of a site may share an ID
