"""`jaxstats finemap`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxstats.cli.options import Device, Scheduler, option

SOME_LOCI_FAILED = 3
_MOST_MESSAGES = 10


def finemap(
    out: Annotated[Path, option("DIR", "Write the results here, or resume.")],
    sumstats: Annotated[
        list[Path] | None, option("FILE", "Summary statistics. Repeat it for --joint.")
    ] = None,
    joint: Annotated[
        Literal["ancestries", "traits"] | None,
        typer.Option(
            help="Fit several --sumstats together. Ancestries each take their own LD.",
            case_sensitive=False,
        ),
    ] = None,
    residual_correlation: Annotated[
        Path | None, option("FILE", "Between traits' null z. Default: estimated.")
    ] = None,
    column: Annotated[
        list[str] | None, option("ROLE=NAME", "What a column holds, like beta=ES. Repeatable.")
    ] = None,
    n: Annotated[list[float] | None, option("N", "The sample size. Default: the file's.")] = None,
    ld: Annotated[
        list[Path] | None, option("FILE", "A matrix of signed r, or a folder of them. Repeatable.")
    ] = None,
    ld_variants: Annotated[list[Path] | None, option("FILE", "The list of its variants.")] = None,
    ld_allele: Annotated[
        Literal["ref", "alt", "major", "minor"] | None,
        typer.Option(help="The allele that the matrix counts.", case_sensitive=False),
    ] = None,
    panel_size: Annotated[
        list[float] | None, option("N", "The samples behind the LD; inf takes it as exact.")
    ] = None,
    genotypes: Annotated[
        list[Path] | None,
        option("FILE", "PLINK .bed or .pgen, VCF or BGEN. Repeatable, or put {chrom} in the name."),
    ] = None,
    keep: Annotated[
        list[Path] | None, option("FILE", "The samples of the genotypes to use.")
    ] = None,
    autosomes: Annotated[
        int | None, option("N", "The species' number: the next is X. Default: 22, or the files'.")
    ] = None,
    phenotypes: Annotated[Path | None, option("FILE", "A PLINK table or expression BED.")] = None,
    covariates: Annotated[Path | None, option("FILE", "Samples in rows or in columns.")] = None,
    trait: Annotated[
        list[str] | None, option("NAME", "Only this trait or gene. Repeatable.")
    ] = None,
    denoise: Annotated[
        bool, typer.Option("--denoise", help="Clean each gene on those of other chromosomes.")
    ] = False,
    regions: Annotated[
        str | None,
        option("FILE", "The loci, or one like chr1:1000-2000, or chr1. Default: around hits."),
    ] = None,
    window: Annotated[
        int | None, option("BP", "On each side. Default: 500000 of a hit, 1000000 of a gene.")
    ] = None,
    p_threshold: Annotated[float | None, option("P", "What makes a hit. Default: 5e-8.")] = None,
    prior_weights: Annotated[Path | None, option("FILE", "Variant IDs and weights.")] = None,
    annotations: Annotated[
        Path | None, option("FILE", "Variant IDs and annotations, to learn the weights from.")
    ] = None,
    mac: Annotated[
        float | None, option("N", "The least minor allele count. Default: 5 with --phenotypes.")
    ] = None,
    maf: Annotated[float, option("F", "The least minor allele frequency.")] = 0,
    family: Annotated[
        Literal["gaussian", "binomial"] | None,
        typer.Option(help="Default: binomial for a trait of two values.", case_sensitive=False),
    ] = None,
    effects: Annotated[
        int | None,
        typer.Option(
            "--effects", "-L", help="The most in a locus. Default: 10, or more if needed."
        ),
    ] = None,
    coverage: Annotated[float, typer.Option(help="The probability of a credible set.")] = 0.95,
    min_purity: Annotated[float, typer.Option(help="The least correlation within one.")] = 0.5,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """Find credible sets, from summary statistics with LD or from individual data."""
    given = dict(locals())
    if wrong := [pair for pair in column or () if "=" not in pair]:
        raise ValueError(f"--column {wrong[0]}: write it as ROLE=NAME, like beta=ES.")
    pairs = [pair.split("=", 1) for pair in column or ()]
    given["column"] = dict(pairs) or None
    if twice := [role for role, name in pairs if given["column"][role] != name]:
        raise ValueError(f"--column {twice[0]} is given twice, for different columns. Keep one.")

    from jaxstats.pipelines.finemapping import run

    loci = run.finemap(**given)
    failed, noted = loci[loci.status != "ok"], loci[(loci.status == "ok") & (loci.message != "")]
    for kind, rows in (("Warning", noted), ("Error", failed)):
        for row in rows.head(_MOST_MESSAGES).itertuples():
            print(f"{kind}: {row.locus!s}: {row.message!s}", file=sys.stderr)
        if len(rows) > _MOST_MESSAGES:
            print(f"{kind}: {len(rows) - _MOST_MESSAGES:,} more in loci.tsv.", file=sys.stderr)
    print(
        f"Fine-mapped {len(loci) - len(failed):,} of {len(loci):,} loci: "
        f"{loci.sets.sum():,} credible set(s), {loci.dropped.sum():,} variant(s) dropped. "
        f"See {out / 'report.html'}."
    )
    if len(failed):
        raise typer.Exit(SOME_LOCI_FAILED)
