"""Which column of a summary-statistics file means what."""

import re
from collections.abc import Mapping

import pyarrow.compute as pc

from jaxstats.io import zscores
from jaxstats.io.columns import ColumnFile, text
from jaxstats.io.streams import format_suffix
from jaxstats.io.sumstats_formats import (
    COJO,
    FORMATS,
    FROM_GENOTYPES,
    FROM_ID,
    PAN_UKB,
    PAN_UKB_ANALYSIS,
    QTL,
    Format,
)
from jaxstats.io.tables import find_name
from jaxstats.io.variants import ID_PARTS, split_ids

ROLES = [
    *"chrom position id effect_allele other_allele ref alt".split(),
    *zscores.ROLES,
    *"n cases controls frequency allele_count allele_number test trait low_confidence".split(),
]
_ALLELES = "effect_allele", "other_allele"
# Mapping one of the first group replaces what the header would have given for all of both.
_RIVALS: tuple[tuple[set[str], set[str]], ...] = (
    ({"z", "beta", "odds_ratio"}, {"chisq", "score", "ci_lower", "ci_upper"}),
    ({"p", "log10_p"}, set()),
    ({"n", "cases", "controls"}, set()),
)
# In lower case and without punctuation. Only names that mean the same everywhere are listed.
_PLAIN = {
    "chrom": "chrom chr chromosome",
    "position": "position pos bp basepairlocation",
    "id": "rsid snp id snpid variantid markername markerid marker variant rsids",
    "effect_allele": "effectallele ea testedallele codedallele",
    "other_allele": "otherallele nea oa noneffectallele noncodedallele",
    "ref": "ref",
    "alt": "alt",
    "z": "z zscore zstat",
    "beta": "beta b logor logodds",
    "odds_ratio": "oddsratio or hazardratio hr",
    "se": "se stderr standarderror sebeta",
    "ci_lower": "cilower l95 or95l",
    "ci_upper": "ciupper u95 or95u",
    "p": "p pval pvalue",
    "log10_p": "log10p neglog10p neglog10pvalue mlog10p mlogp",
    "n": "n ntotal totaln samplesize totalsamplesize nmiss obsct neff",
    "cases": "ncases ncase ncas nca",
    "controls": "ncontrols ncontrol ncon nco nctrl",
    "frequency": "effectallelefrequency eaf",
    "test": "test",
    "trait": "moleculartraitid phenotypeid phenotype trait",
}
_FIRST_SERVES = "id", "n", "trait"
_PAIRS = [
    ("a1", "a2"),
    ("a0", "a1"),
    ("allele1", "allele2"),
    ("allele0", "allele1"),
    ("ref", "alt"),
]
_FREQUENCY_OF = {"a1": "a1freq af1 freq1", "allele1": "a1freq freq1", "alt": "afalt altfreq"}


def recognise(file: ColumnFile, mapped: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the format's name and each role's column. `mapped` adds to them or replaces them."""
    chosen = _chosen(file, mapped)
    known = ((name, found) for name, f in FORMATS.items() if (found := f.columns(file)))
    name, columns = next(known, ("", {}))
    if not name and format_suffix(file.path) == ".ma" and len(file.names) == len(COJO):
        name, columns = "COJO", dict(zip(COJO, file.names, strict=True))  # it goes by their order
    elif not name:
        columns = _plain(file, chosen)
    for group, dependants in _RIVALS:
        if group & chosen.keys():
            columns = {r: column for r, column in columns.items() if r not in group | dependants}
    if name == PAN_UKB:
        columns |= _pan_ukb(file, chosen)
    if name == QTL:
        columns = _qtl(file, columns)
    for this, that in (_ALLELES, _ALLELES[::-1]):
        if this in chosen and chosen[this] == columns.get(that):
            columns[that] = columns.get(this, "")
            columns.pop("frequency", None)  # it was the other allele's
            columns.pop("allele_count", None)
    columns = {role: column for role, column in (columns | chosen).items() if column}
    _complete_alleles(file, columns)
    if missing := _missing(columns):
        kind = f"looks like {name}, but lacks a column" if name else "has an unknown header"
        raise ValueError(
            f"{file.path} {kind}: {', '.join(file.names[:20])}. Say which columns hold {missing}, "
            f"as in --column effect_allele=EA. Known formats: {', '.join(FORMATS)}."
        )
    return name or "columns by name", columns


def _chosen(file: ColumnFile, mapped: Mapping[str, str]) -> dict[str, str]:
    if unknown := [role for role in mapped if role not in ROLES]:
        remedy = f"The roles are: {', '.join(ROLES)}."
        if unknown[0].lower().startswith(("effect", "es", "or")) and "allele" not in unknown[0]:
            remedy = "Say whether the effect is a beta (beta=NAME) or a ratio (odds_ratio=NAME)."
        raise ValueError(f"--column {unknown[0]}: there is no such role. {remedy}")
    names = [*file.names, *(FROM_ID + part for part in ID_PARTS)]
    lacking = f"{file.path} has no column"
    chosen = {r: file.find(c) or find_name(c, names, lacking) for r, c in mapped.items()}
    for pair in (("beta", "odds_ratio"), _ALLELES):
        if pair[0] in chosen and chosen[pair[0]] == chosen.get(pair[1]):
            raise ValueError(f"--column: {chosen[pair[0]]} is {pair[0]} or {pair[1]}, not both.")
    return chosen


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _named(file: ColumnFile, names: str) -> list[str]:
    return [own for name in names.split() for own in file.names if _bare(own) == name]


def _plain(file: ColumnFile, chosen: Mapping[str, str]) -> dict[str, str]:
    columns = {}
    for role, names in _PLAIN.items():
        taken = () if role in ("ref", "alt") else chosen.values()
        found = [name for name in _named(file, names) if name not in taken]
        if len(found) > 1 and role not in (*chosen, *_FIRST_SERVES):
            raise ValueError(
                f"{file.path}: both {found[0]} and {found[1]} could be {role}. "
                f"Say which, as in --column {role}={found[0]}."
            )
        if found:
            columns[role] = found[0]
    if not _missing(chosen) and "position" not in chosen:  # they chose to match on IDs
        columns.pop("position", None)
    return columns


def _pan_ukb(file: ColumnFile, chosen: Mapping[str, str]) -> dict[str, str]:
    """The analysis must be that of the LD's population, and the header can't say which that is."""
    effects = [name for name in file.names if name.lower().startswith("beta_")]
    if "beta" not in chosen and len(effects) > 1:
        raise ValueError(
            f"{file.path} holds several analyses: {', '.join(effects)}. Pick the one that suits "
            f"the LD, as in --column beta={effects[-1]}."
        )
    analysis = chosen.get("beta", effects[0]).partition("_")[2]
    return Format(PAN_UKB_ANALYSIS.format(analysis)).columns(file) or {}


def _qtl(file: ColumnFile, columns: dict[str, str]) -> dict[str, str]:
    if file.find("pval_beta", "pval_nominal_threshold"):
        raise ValueError(
            f"{file.path} holds only each gene's best or significant variants. "
            "Pass the nominal results for all pairs."
        )
    if _ids_hold_alleles(file, columns):
        return columns
    kept = {role: name for role, name in columns.items() if not name.startswith(FROM_ID)}
    return kept | {"effect_allele": FROM_GENOTYPES}


def _ids_hold_alleles(file: ColumnFile, columns: Mapping[str, str]) -> bool:
    if "id" not in columns:
        return False
    alleles = split_ids(text(file.head({"id": columns["id"]}).slice(0, 1000), "id"))["alt"]
    return bool((pc.mean(pc.not_equal(alleles, "")).as_py() or 0) > 0.5)


def _complete_alleles(file: ColumnFile, columns: dict[str, str]) -> None:
    """Find the effect allele's partner, or ask which of a pair it is."""
    if _missing(columns | dict.fromkeys(_ALLELES, "")) or set(_ALLELES) <= columns.keys():
        return
    pairs = [found for pair in _PAIRS if len(found := _named(file, " ".join(pair))) == 2]
    if _ids_hold_alleles(file, columns):
        pairs.append([f"{FROM_ID}ref", f"{FROM_ID}alt"])
    effect = columns.get("effect_allele")
    if effect is None and pairs:
        raise ValueError(
            f"{file.path} does not show which allele the effects belong to. Say so with "
            f"--column effect_allele={pairs[0][0]} or --column effect_allele={pairs[0][1]}."
        )
    if effect is None or effect == FROM_GENOTYPES or not pairs:
        return
    if pair := next((pair for pair in pairs if effect in pair), None):
        columns["other_allele"] = pair[pair[0] == effect]
    elif not {"ref", "alt"} <= columns.keys():  # in each row, it is one of the two
        columns["either"], columns["or"] = pairs[0]
    if frequencies := _named(file, _FREQUENCY_OF.get(_bare(effect), "")):
        columns.setdefault("frequency", frequencies[0])


def _missing(columns: Mapping[str, str]) -> str:
    roles = set(columns)
    sized = roles & {"se", "p", "log10_p", "chisq"} or roles >= {"ci_lower", "ci_upper"}
    effect = roles & {"beta", "odds_ratio"} and sized
    paired = roles & {"other_allele", "either"} or roles >= {"ref", "alt"}
    from_id = any(name.startswith(FROM_ID) for name in columns.values())
    needs = {
        "chrom and position (or id)": roles >= {"chrom", "position"} or "id" in roles,
        "id": "id" in roles or not from_id,
        "effect_allele": "effect_allele" in roles,
        "other_allele": paired or columns.get("effect_allele") == FROM_GENOTYPES,
        "z (or se with beta or odds_ratio)": (
            "z" in roles or effect or roles >= {"score", "score_variance"}
        ),
    }
    return "; ".join(what for what, met in needs.items() if not met)
