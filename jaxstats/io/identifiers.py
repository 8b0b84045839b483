"""Fill in the positions and alleles that one list of variants lacks, through their IDs."""

import numpy as np
import pandas as pd

from jaxstats.io.columns import positions
from jaxstats.io.variants import look_up, split_ids

_LEAST_LOCATED = 0.05


def locate(stats: pd.DataFrame, panel: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Where a table has no positions, take those of the same IDs in the other, or those in IDs."""
    placed = [bool(table.position.any()) or table.empty for table in (stats, panel)]
    if all(placed):
        return stats, panel
    if not any(placed):
        spelt_out = _with_places(panel, panel, np.full(len(panel), -1))
        # Failing that, the order of the reference stands in.
        panel = spelt_out if spelt_out.position.all() else panel.assign(position=panel.row + 1)
    lacking, known = (panel, stats) if placed[0] else (stats, panel)
    filled = _with_places(lacking, known, look_up(lacking.variant_id, known.variant_id))
    distinct = min(table.variant_id.nunique() for table in (stats, panel))
    if (count := (filled.position > 0).sum()) <= _LEAST_LOCATED * distinct:
        raise ValueError(
            f"Only {count:,} IDs are in both the statistics and the LD reference, and one of them "
            "has no positions to match on. Name the variants alike in both."
        )
    return (stats, filled) if placed[0] else (filled, panel)


def with_alleles(
    stats: pd.DataFrame, panel: pd.DataFrame, counts_minor: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Where a table has no alleles, take them from the other."""
    if stats.empty or panel.empty:
        return stats, panel
    bare_stats, bare_panel = (stats.effect_allele == "").all(), (panel.allele == "").all()
    if bare_stats and (bare_panel or counts_minor):
        raise ValueError(
            "The statistics have no alleles, and the LD does not show which is ALT. "
            "Pass the genotypes that were tested, with --genotypes."
        )
    if bare_stats:
        return _on_alt(stats, panel), panel
    return stats, _from_statistics(panel, stats, counts_minor) if bare_panel else panel


def _with_places(table: pd.DataFrame, known: pd.DataFrame, found: np.ndarray) -> pd.DataFrame:
    chrom = known.chrom.array.take(found, allow_fill=True, fill_value="")
    position = np.where(found >= 0, known.position.to_numpy()[found], 0)
    if len(rest := np.flatnonzero(found < 0)):
        parts = split_ids(table.variant_id.take(rest))
        if (spelt_out := positions(parts)).any():
            chrom[rest], position[rest] = parts["chrom"].to_numpy(), spelt_out
    return table.assign(chrom=chrom, position=position)


def _on_alt(stats: pd.DataFrame, panel: pd.DataFrame) -> pd.DataFrame:
    """tensorQTL's slopes belong to the genotypes' ALT."""
    theirs = panel.take(found := look_up(stats.variant_id, panel.variant_id))
    shared = stats.variant_id.isin(panel.variant_id[panel.variant_id.duplicated()])
    alt, ref = (np.where(found >= 0, theirs[key], "") for key in ("allele", "other_allele"))
    problem = stats.problem.mask(shared, "several variants have this ID")
    return stats.assign(effect_allele=alt, other_allele=ref, problem=problem)


def _from_statistics(panel: pd.DataFrame, stats: pd.DataFrame, counts_minor: bool) -> pd.DataFrame:
    """Take ALT and REF from the statistics, or else from IDs that spell them out."""
    own = stats.take(found := look_up(panel.variant_id, stats.variant_id))
    effect, other, ref = (own[f"{k}_allele"].to_numpy(object) for k in ("effect", "other", "ref"))
    known = (found >= 0) & (counts_minor | (ref == effect) | (ref == other))
    parts = split_ids(panel.variant_id).to_pandas()
    in_id = [parts[key].str.upper().to_numpy(object) for key in ("alt", "ref")]
    alt, ref = np.where(known, np.where(ref == effect, [other, effect], [effect, other]), in_id)
    if (alt == "").all():
        raise ValueError(
            "The LD's variants are only IDs, and the statistics don't say which allele is REF. "
            "Pass the .pvar or .bim file of the LD's genotypes with --ld-variants."
        )
    return panel.assign(allele=alt, other_allele=ref)
