"""Write one table of statistics in each program's format, and read a run's results."""

import numpy as np
import pandas as pd

COLUMNS = ["chrom", "pos", "id", "ea", "oa", "eaf", "n", "beta", "se", "p"]
FORMATS = {
    "ssf.tsv.gz": "chromosome=chrom base_pair_location=pos effect_allele=ea other_allele=oa "
    "beta=beta standard_error=se effect_allele_frequency=eaf p_value=p rsid=none n=n",
    "ssf-ratio.tsv": "chromosome=chrom base_pair_location=pos effect_allele=ea other_allele=oa "
    "odds_ratio=ratio standard_error=se effect_allele_frequency=eaf neg_log_10_p_value=score",
    "plink2.glm.linear": "#CHROM=chrom POS=pos ID=id REF=ea ALT=oa A1=ea TEST=add OBS_CT=n "
    "BETA=beta SE=se T_STAT=z P=p",
    "out.regenie": "CHROM=chrom GENPOS=pos ID=id ALLELE0=oa ALLELE1=ea A1FREQ=eaf N=n TEST=add "
    "BETA=beta SE=se CHISQ=chisq LOG10P=score EXTRA=none",
    "saige.txt": "CHR=prefixed POS=pos MarkerID=id Allele1=oa Allele2=ea AC_Allele2=n "
    "AF_Allele2=eaf BETA=beta SE=se Tstat=u var=information p.value=p N_case=half N_ctrl=half",
    "bolt.stats": "SNP=id CHR=chrom BP=pos GENPOS=eaf ALLELE1=ea ALLELE0=oa A1FREQ=eaf F_MISS=se "
    "BETA=beta SE=se P_BOLT_LMM_INF=p P_BOLT_LMM=eaf",
    "metal.tbl": "MarkerName=id Allele1=ea_lower Allele2=oa_lower Effect=beta StdErr=se P-value=p "
    "Direction=add",
    "metal-z.tbl": "Chromosome=chrom Position=pos MarkerName=id Allele1=ea_lower Allele2=oa_lower "
    "Weight=n Zscore=z log(P)=log Direction=add",
    "finemap.z": "rsid=id chromosome=padded position=pos allele1=oa allele2=ea maf=eaf beta=beta "
    "se=se",
    "ldsc.sumstats.gz": "SNP=id A1=ea A2=oa Z=z N=n",
    "polyfun.parquet": "SNP=id CHR=chrom BP=pos A1=ea A2=oa Z=z N=n SNPVAR=eaf",
    "finngen.gz": "#chrom=chrom pos=pos ref=oa alt=ea rsids=listed nearest_genes=empty pval=p "
    "mlogp=score beta=beta sebeta=se af_alt=eaf",
    "out.fastGWA": "CHR=chrom SNP=id POS=pos A1=ea A2=oa N=n AF1=eaf BETA=beta SE=se P=p",
    "daner_study.gz": "CHR=chrom SNP=id BP=pos A1=ea A2=oa FRQ_A_200=eaf FRQ_U_400=eaf INFO=eaf "
    "OR=ratio SE=se P=p",
    "cojo.txt": "SNP=id A1=ea A2=oa freq=eaf b=beta se=se p=p N=n",
    "any-names.ma": "rs=id one=ea two=oa f=eaf effect=beta error=se sig=p size=n",
    "neale.tsv.gz": "variant=spelt minor_allele=oa minor_AF=eaf low_confidence_variant=false "
    "n_complete_samples=n AC=copies ytx=n beta=beta se=se tstat=z pval=p",
    "pan-ukb.tsv.gz": "chr=chrom pos=pos ref=oa alt=ea af_EUR=eaf beta_EUR=beta se_EUR=se "
    "neglog10_pval_EUR=score low_confidence_EUR=false",
    "gtex.allpairs.txt.gz": "gene_id=gene variant_id=b38 tss_distance=pos maf=eaf pval_nominal=p "
    "slope=beta slope_se=se",
    "catalogue.tsv": "molecular_trait_id=gene chromosome=chrom position=pos ref=oa alt=ea "
    "variant=b38 maf=eaf pvalue=p beta=beta se=se ac=copies an=alleles rsid=id",
    "plain.csv": "Chr=chrom BP=pos EA=ea NEA=oa Odds.Ratio=ratio StdErr=se P-value=p N_total=n",
}


def write(stats, name, folder):
    stats = stats.assign(
        z=stats.beta / stats.se,
        chisq=(stats.beta / stats.se) ** 2,
        u=stats.beta / stats.se**2,
        information=stats.se**-2.0,
        ratio=np.exp(stats.beta),
        log=np.log10(stats.p),
        score=-np.log10(stats.p),
        half=stats.n / 2,
        prefixed="chr" + stats.chrom.astype(str),
        padded=stats.chrom.astype(str).str.zfill(2),
        ea_lower=stats.ea.str.lower(),
        oa_lower=stats.oa.str.lower(),
        listed=stats.id.mask(stats.pos % 3 == 0, "").mask(stats.pos % 3 == 1, stats.id + ",rs0"),
        spelt=stats.chrom.astype(str).str.cat([stats.pos.astype(str), stats.oa, stats.ea], sep=":"),
        b38=lambda table: "chr" + table.spelt.str.replace(":", "_") + "_b38",
        copies=2 * stats.n * stats.eaf,
        alleles=2 * stats.n,
        gene=stats.get("gene", "GENE"),
        false="false",
        add="ADD",
        none="#NA" if "ssf" in name else "NA",
        empty="",
    )
    frame = pd.DataFrame({a: stats[b] for a, b in (c.split("=") for c in FORMATS[name].split())})
    if name.endswith("parquet"):
        frame.to_parquet(folder / name)
    else:
        frame.to_csv(
            folder / name, sep=" " if name.endswith(("regenie", ".z")) else "\t", index=False
        )
    return folder / name


def swapped(stats, rng):
    """Report the other allele for half of the variants."""
    other = stats.assign(ea=stats.oa, oa=stats.ea, eaf=1 - stats.eaf, beta=-stats.beta)
    return stats.mask(pd.Series(rng.random(len(stats)) < 0.5, stats.index), other, axis=0)


def table(out, name):
    return pd.read_csv(out / f"{name}.tsv", sep="\t")


def results(out):
    """Return the PIPs by variant, and the sets."""
    sets = table(out, "credible_sets").groupby(["locus", "cs"]).variant_id
    return table(out, "variants").set_index("variant_id").pip, {frozenset(s) for _, s in sets}


def example(folder):
    """Return the example's statistics, under the names in `COLUMNS`."""
    order = "chrom pos ea oa beta se eaf p id n".split()
    return pd.read_csv(folder / "gwas.tsv", sep="\t").set_axis(order, axis=1)
