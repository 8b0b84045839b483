"""An LD matrix on disk: which variants it describes, and which of their alleles it counts."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxstats.io import ld_matrices
from jaxstats.io.columns import ColumnFile
from jaxstats.io.faults import reading
from jaxstats.io.genotypes import open_genotypes
from jaxstats.io.streams import first_file, format_suffix, read_text, uncompressed_name
from jaxstats.io.variants import ID_LISTS, look_up, named_variants, read_variants

ALLELES = ("ref", "alt", "major", "minor")
MOST_VARIANTS = 100_000
_ENDINGS = r"(?i)(\.(ld|bin|gz|zst|npz|npy|bim|pvar|txt|[ct]sv|vars|vcor1|(un)?phased))+$"
_COUNTED_AT_ONCE = 2**25


@dataclasses.dataclass(frozen=True, eq=False)
class LDFile:
    """A matrix on disk. It counts each variant's `allele`, or else the minor one."""

    files: list[Path]  # the matrix, and all that was read with it
    size: int
    variants: pd.DataFrame
    counts_minor: bool

    @property
    def name(self) -> str:
        """The matrix's name, less its endings."""
        return _stem(self.files[0]).name

    def correlations(self, rows: np.ndarray) -> np.ndarray:
        """Return the full matrix of some of the variants, given by their increasing `row`."""
        return ld_matrices.submatrix(ld_matrices.load(self.files[0], self.size), rows)


def read_ld(
    path: str | os.PathLike[str],
    variants: str | os.PathLike[str] | None = None,
    allele: str | None = None,
) -> LDFile:
    """Open an LD matrix, for `harmonise`.

    Args:
        path: Text or binary, square or a triangle; .npy; or PolyFun's .npz.
        variants: The list of its variants. Default: the matrix's first row if that names them,
            or else the .vars, .bim or .gz file beside it.
        allele: Which one it counts: "ref", "alt", "major" or "minor". Required unless the
            list shows it.

    Returns:
        The table of `variants`, and `correlations(rows)`.
    """
    matrix = open_ld(Path(path), Path(variants) if variants else None, allele)
    ld_matrices.load(matrix.files[0], matrix.size)  # so that a faulty file is refused now
    return matrix


def open_ld(path: Path, variants: Path | None, allele: str | None) -> LDFile:
    """Do what `read_ld` does, but leave the numbers for later."""
    if allele not in (None, *ALLELES):
        raise ValueError(f"The LD's allele must be one of {', '.join(ALLELES)}, got {allele!r}.")
    with reading(path):
        ld_matrices.refuse_other_measures(path)
        names = ld_matrices.variant_names(path)
    order = None if names else first_file(f"{path}.vars", f"{uncompressed_name(path)}.vars")
    listed = named_variants(names) if names else read_variants(order).table if order else None
    source = variants or _companion(path, listed is not None) or order or path
    table = listed if listed is not None and source == path else read_variants(source).table
    if listed is not None:
        table = _in_order(table, listed.variant_id, source, order or path)
    if len(table) > MOST_VARIANTS:
        raise ValueError(
            f"{source} lists {len(table):,} variants, and a matrix has at most "
            f"{MOST_VARIANTS:,}. Pass only those of the matrix, or use --genotypes."
        )
    files = [path, source, order]
    minor = _counts_minor(path, source, allele, files)
    if minor and table.frequency.isna().all():
        table = _with_frequencies(table, source, files)
    return LDFile([file for file in dict.fromkeys(files) if file], len(table), table, minor)


def _stem(path: Path) -> Path:
    return path.with_name(re.sub(_ENDINGS, "", path.name) or path.name)


def _companion(path: Path, has_ids: bool) -> Path | None:
    """Where the IDs are known, a list with alleles and positions only adds to them."""
    if has_ids:
        return first_file(*(f"{_stem(path)}.{ending}" for ending in ("pvar", "bim", "afreq")))
    beside = (first_file(f"{_stem(path)}.{ending}") for ending in ("bim", "gz", "z", "pvar"))
    if found := next((file for file in beside if file and file != path), None):
        return found
    raise ValueError(f"{path} does not name its variants. Pass their list with --ld-variants.")


def _in_order(table: pd.DataFrame, ids: pd.Series, source: Path, order: Path) -> pd.DataFrame:
    """A matrix's own IDs give its order, and they may be a few of those described."""
    if ids.equals(table.variant_id):
        return table
    found = look_up(ids, table.variant_id)
    if (found < 0).any() or table.variant_id[table.variant_id.isin(ids)].duplicated().any():
        raise ValueError(f"{source} must list each variant of {order} once. Check its IDs.")
    return table.take(found).assign(row=np.arange(len(ids))).reset_index(drop=True)


def _counts_minor(path: Path, source: Path, allele: str | None, read: list[Path | None]) -> bool:
    """A matrix is the same for REF and ALT, and the same for the major and the minor allele."""
    suffix, stem = format_suffix(source), _stem(source)
    # --make-just-bim lists the alleles as the matrix counts them. The genotypes' own list does not.
    own = suffix == ".bim" and stem.name == _stem(path).name and "vcor" not in path.name
    own = own and not first_file(f"{stem}.bed", f"{stem}.fam", f"{stem}.pgen")
    if own and (log := first_file(f"{stem}.log")):
        read.append(log)
        with reading(log):
            options = set(read_text(log).split())
        own = "--r" not in options or bool(options & {"--make-just-bim", "--make-bed"})
    if allele is None and not own:
        plink = source == path or suffix in (".bim", ".frq", *ID_LISTS)
        if plink or "vcor" in path.name or ColumnFile(source).find("ALT"):
            raise ValueError(
                f"{path} does not show which allele it counts. Pass --ld-allele: minor for "
                "PLINK 1.9 (alt with --keep-allele-order), major for PLINK 2 (ref with ref-based)."
            )
    return allele in ("major", "minor") and not own


def _with_frequencies(table: pd.DataFrame, source: Path, read: list[Path | None]) -> pd.DataFrame:
    """Take them from PLINK's report beside the list, or else from the list's own genotypes."""
    stem = _stem(source)
    if report := first_file(f"{stem}.afreq", source.with_suffix(".afreq"), f"{stem}.frq"):
        read.append(report)
        known = read_variants(report).table
        found = look_up(table.variant_id, known.variant_id)
    elif format_suffix(source) == ".bim" and Path(f"{stem}.bed").is_file():
        panel = open_genotypes(source)
        listed = panel.variants(None)
        read += panel.files
        same = listed.variant_id.equals(table.variant_id)
        listed = listed if same else listed.take(look_up(table.variant_id, listed.variant_id))
        step = max(_COUNTED_AT_ONCE // panel.sample_count, 1)
        parts = (panel.read(listed[top : top + step]) for top in range(0, len(listed), step))
        known, found = pd.concat(part.variants for part in parts), np.arange(len(table))
    else:
        return table
    allele, frequency = known.allele.to_numpy()[found], known.frequency.to_numpy()[found]
    matches = [(found >= 0) & (table[key] == allele) for key in ("allele", "other_allele")]
    return table.assign(frequency=np.select(matches, [frequency, 1 - frequency], np.nan))
