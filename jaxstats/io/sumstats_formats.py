"""Which column of a summary-statistics file means what."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxstats.io.columns import ColumnFile
from jaxstats.io.tables import find_name

ROLES = (
    "chrom position id effect_allele other_allele beta odds_ratio se z p log10_p "
    "n cases controls frequency ref alt test"
).split()
_ALLELES = "effect_allele", "other_allele"
# Mapping one of a group replaces what the format would have taken for any of them.
_RIVALS = ({"z", "beta", "odds_ratio"}, {"p", "log10_p"}, {"n", "cases", "controls"})


class Format(NamedTuple):
    """Each role's possible columns, and the other columns by which the format is known."""

    roles: str
    also: str = ""

    def columns(self, file: ColumnFile) -> dict[str, str] | None:
        """Return the file's column for each role, or None if it lacks one not marked with ?."""
        found = {}
        for role, names in (pair.split("=") for pair in self.roles.split()):
            if name := file.find(*names.split("|")):
                found[role.rstrip("?")] = name
            elif not role.endswith("?"):
                return None
        return found if all(map(file.find, self.also.split())) else None


FORMATS = {
    "GWAS-SSF": Format(
        "chrom=chromosome position=base_pair_location id?=rsid|variant_id "
        "effect_allele=effect_allele other_allele=other_allele beta?=beta "
        "odds_ratio?=odds_ratio|hazard_ratio se=standard_error p?=p_value "
        "log10_p?=neg_log_10_p_value n?=n frequency?=effect_allele_frequency ref?=ref_allele"
    ),
    "PLINK 2": Format(
        "chrom=CHROM position=POS id=ID ref=REF alt=ALT effect_allele=A1 other_allele?=OMITTED "
        "test?=TEST n=OBS_CT z?=T_STAT|Z_STAT beta?=BETA odds_ratio?=OR se?=SE|LOG(OR)_SE p?=P "
        "log10_p?=NEG_LOG10_P|LOG10_P frequency?=A1_FREQ"
    ),
    "REGENIE": Format(
        "chrom=CHROM position=GENPOS id=ID effect_allele=ALLELE1 other_allele=ALLELE0 beta=BETA "
        "se=SE log10_p=LOG10P n?=N cases?=N_CASES controls?=N_CONTROLS frequency?=A1FREQ test?=TEST"
    ),
    "SAIGE": Format(
        "chrom=CHR position=POS id?=MarkerID|rsid|SNPID effect_allele=Allele2 other_allele=Allele1 "
        "beta=BETA se=SE p=p.value n?=N cases?=N_case|N.Cases controls?=N_ctrl|N.Controls "
        "frequency=AF_Allele2"
    ),
    "BOLT-LMM": Format(
        "chrom=CHR position=BP id=SNP effect_allele=ALLELE1 other_allele=ALLELE0 beta=BETA se=SE "
        "p?=P_BOLT_LMM_INF frequency=A1FREQ n?=N",
        "GENPOS",
    ),
    "METAL": Format(
        "chrom?=Chromosome position?=Position id=MarkerName effect_allele=Allele1 "
        "other_allele=Allele2 beta?=Effect se?=StdErr z?=Zscore p?=P-value log10_p?=log(P) "
        "n?=N|TotalSampleSize|Weight frequency?=Freq1",
        "Direction",
    ),
    "FINEMAP": Format(
        "chrom=chromosome position=position id=rsid effect_allele=allele1 other_allele=allele2 "
        "beta=beta se=se",
        "maf",
    ),
    "LDSC or PolyFun": Format(
        "chrom?=CHR position?=BP id=SNP effect_allele=A1 other_allele=A2 z=Z n?=N p?=P"
    ),
    "FinnGen": Format(
        "chrom=chrom position=pos id?=rsids effect_allele=alt other_allele=ref ref=ref beta=beta "
        "se=sebeta p?=pval log10_p?=mlogp frequency?=af_alt|maf"
    ),
}


def recognise(file: ColumnFile, mapped: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the format's name and each role's column. `mapped` adds to them or replaces them."""
    known = ((name, found) for name, f in FORMATS.items() if (found := f.columns(file)))
    name, columns = next(known, ("", {}))
    if unknown := [role for role in mapped if role not in ROLES]:
        remedy = f"The roles are: {', '.join(ROLES)}."
        if unknown[0].lower().startswith(("effect", "es", "or")) and "allele" not in unknown[0]:
            remedy = "Say whether the effect is a beta (beta=NAME) or a ratio (odds_ratio=NAME)."
        raise ValueError(f"--column {unknown[0]}: there is no such role. {remedy}")
    lacking = f"{file.path} has no column"
    chosen = {r: file.find(c) or find_name(c, file.names, lacking) for r, c in mapped.items()}
    if {"beta", "odds_ratio"} <= chosen.keys():
        raise ValueError("--column: map either beta or odds_ratio, not both.")
    for rivals in _RIVALS:
        if rivals & chosen.keys():
            columns = {role: column for role, column in columns.items() if role not in rivals}
    for this, that in (_ALLELES, _ALLELES[::-1]):
        if this in chosen and chosen[this] == columns.get(that):
            columns[that] = columns[this]
            columns.pop("frequency", None)  # it was the other allele's
    columns |= chosen
    if missing := _missing(columns):
        kind = f"looks like {name}, but lacks a column" if name else "has an unknown header"
        raise ValueError(
            f"{file.path} {kind}: {', '.join(file.names[:20])}. Say which columns hold {missing}, "
            f"as in --column effect_allele=EA. Known formats: {', '.join(FORMATS)}."
        )
    return name or "mapped columns", columns


def _missing(columns: Mapping[str, str]) -> str:
    roles = set(columns)
    effect = roles & {"beta", "odds_ratio"} and roles & {"se", "p", "log10_p"}
    needs = {
        "chrom and position (or id)": roles >= {"chrom", "position"} or "id" in roles,
        "effect_allele": "effect_allele" in roles,
        "other_allele": "other_allele" in roles or roles >= {"ref", "alt"},
        "z (or se with beta or odds_ratio)": "z" in roles or effect,
    }
    return "; ".join(what for what, met in needs.items() if not met)
