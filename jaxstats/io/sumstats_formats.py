"""The headers that programs and consortia write."""

import fnmatch
from typing import NamedTuple

from jaxstats.io.columns import ColumnFile

FROM_ID = "id:"  # before one of `ID_PARTS`, it names that part of the ID as if it were a column
FROM_GENOTYPES = "genotypes:alt"


class Format(NamedTuple):
    """Each role's possible columns, and what else the format is known by."""

    roles: str
    also: str = ""  # columns that it must have
    only: str | None = None  # if given, it has no others besides those of its roles

    def columns(self, file: ColumnFile) -> dict[str, str] | None:
        """Return the file's column for each role, or None if it lacks one not marked with ?."""
        found = {}
        for role, names in (pair.split("=") for pair in self.roles.split()):
            if name := names if names.startswith(FROM_ID) else _find(file, names):
                found[role.rstrip("?")] = name
            elif not role.endswith("?"):
                return None
        if self.only is not None:
            allowed = {"", *found.values(), *map(file.find, self.only.split())}
            if not allowed.issuperset(file.names):
                return None
        return found if all(_find(file, names) for names in self.also.split()) else None


_IN_ID = "chrom=id:chrom position=id:position effect_allele=id:alt other_allele=id:ref ref=id:ref"
_POLYFUN = "chrom?=CHR position?=BP id=SNP effect_allele=A1 other_allele=A2 z=Z n?=N"
QTL = "tensorQTL or GTEx"
CIS = QTL, "eQTL Catalogue"  # a trait's rows are one window
PAN_UKB = "Pan-UKB"
PAN_UKB_ANALYSIS = (
    "beta=beta_{0} se=se_{0} p?=pval_{0} log10_p?=neglog10_pval_{0} "
    "frequency?=af_{0}|af_controls_{0} low_confidence?=low_confidence_{0}"
)
COJO = "id", "effect_allele", "other_allele", "frequency", "beta", "se", "p", "n"
FORMATS = {
    "GWAS-SSF": Format(
        "chrom=chromosome position=base_pair_location id?=rsid|variant_id "
        "effect_allele=effect_allele other_allele=other_allele beta?=beta "
        "odds_ratio?=odds_ratio|hazard_ratio se=standard_error p?=p_value ci_lower?=ci_lower "
        "ci_upper?=ci_upper log10_p?=neg_log_10_p_value n?=n frequency?=effect_allele_frequency "
        "ref?=ref_allele"
    ),
    "GWAS-VCF": Format(
        "chrom=CHROM position=POS id=ID effect_allele=ALT other_allele=REF ref=REF z?=EZ beta?=ES "
        "se?=SE log10_p?=LP n?=SS|NS frequency?=AF low_confidence=FILTER",
        "ES|EZ",
    ),
    "PLINK 2": Format(
        "chrom=CHROM position=POS id=ID ref=REF alt=ALT effect_allele=A1 other_allele?=OMITTED "
        "test?=TEST n=OBS_CT z?=T_STAT|Z_STAT beta?=BETA odds_ratio?=OR se?=SE|LOG(OR)_SE p?=P "
        "log10_p?=NEG_LOG10_P|LOG10_P frequency?=A1_FREQ"
    ),
    "REGENIE": Format(
        "chrom=CHROM position=GENPOS id=ID effect_allele=ALLELE1 other_allele=ALLELE0 beta=BETA "
        "se=SE chisq?=CHISQ log10_p=LOG10P n?=N cases?=N_CASES controls?=N_CONTROLS "
        "frequency?=A1FREQ test?=TEST"
    ),
    "SAIGE": Format(
        "chrom=CHR position=POS id?=MarkerID|rsid|SNPID effect_allele=Allele2 other_allele=Allele1 "
        "beta=BETA se=SE p=p.value score?=Tstat score_variance?=var|varT n?=N "
        "cases?=N_case|N.Cases controls?=N_ctrl|N.Controls frequency=AF_Allele2"
    ),
    "BOLT-LMM": Format(
        "chrom=CHR position=BP id=SNP effect_allele=ALLELE1 other_allele=ALLELE0 beta=BETA se=SE "
        "p?=P_BOLT_LMM_INF chisq?=CHISQ_BOLT_LMM_INF frequency=A1FREQ n?=N",
        "GENPOS",
    ),
    "fastGWA": Format(
        "chrom=CHR position=POS id=SNP effect_allele=A1 other_allele=A2 n=N frequency=AF1 "
        "beta=BETA se=SE p=P"
    ),
    "METAL": Format(
        "chrom?=Chromosome position?=Position id=MarkerName effect_allele=Allele1 "
        "other_allele=Allele2 beta?=Effect se?=StdErr z?=Zscore p?=P-value log10_p?=log(P) "
        "n?=N|TotalSampleSize|Weight frequency?=Freq1",
        "Direction",
    ),
    "daner": Format(
        "chrom=CHR position=BP id=SNP effect_allele=A1 other_allele=A2 odds_ratio?=OR beta?=BETA "
        "se=SE p=P cases?=Nca controls?=Nco frequency=FRQ_U_*",
        "FRQ_A_*",
    ),
    "COJO": Format(
        "id=SNP effect_allele=A1 other_allele=A2 frequency=freq beta=b se=se p=p n=N", only=""
    ),
    "FINEMAP": Format(
        "chrom=chromosome position=position id=rsid effect_allele=allele1 other_allele=allele2 "
        "beta=beta se=se",
        "maf",
    ),
    # MungeSumstats has the same names, with A2 for the effect allele, and always adds P.
    "LDSC": Format("id=SNP effect_allele=A1 other_allele=A2 z=Z n?=N", only="FRQ"),
    "PolyFun": Format(_POLYFUN, only="MAF"),
    "PolyFun with priors": Format(f"{_POLYFUN} p?=P", "SNPVAR"),
    "FinnGen": Format(
        "chrom=chrom position=pos id?=rsids effect_allele=alt other_allele=ref ref=ref beta=beta "
        "se=sebeta p?=pval log10_p?=mlogp frequency?=af_alt|maf"
    ),
    "Neale": Format(
        f"id=variant {_IN_ID} z?=tstat beta=beta se=se p=pval n=n_complete_samples "
        "allele_count?=AC low_confidence?=low_confidence_variant",
        "minor_allele",
    ),
    PAN_UKB: Format(
        "chrom=chr position=pos effect_allele=alt other_allele=ref ref=ref",
        "beta_* se_* low_confidence_*|neglog10_pval_*|pval_heterogeneity",
    ),
    QTL: Format(
        f"trait=phenotype_id|gene_id id=variant_id {_IN_ID} beta=slope se=slope_se "
        "p=pval_nominal frequency?=af"
    ),
    "eQTL Catalogue": Format(
        "trait=molecular_trait_id chrom=chromosome position=position id?=rsid|variant ref=ref "
        "effect_allele=alt other_allele=ref beta=beta se=se p=pvalue allele_count?=ac "
        "allele_number?=an"
    ),
}


def _find(file: ColumnFile, names: str) -> str | None:
    for name in names.split("|"):
        like = (own for own in file.names if fnmatch.fnmatchcase(own.lower(), name.lower()))
        if found := next(like, None) if "*" in name else file.find(name):
            return found
    return None
