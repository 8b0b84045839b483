"""`jaxstats coloc`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxstats.cli.options import option


def coloc(
    run1: Annotated[Path, typer.Argument(metavar="RUN1", help="A folder that finemap wrote.")],
    run2: Annotated[Path, typer.Argument(metavar="RUN2", help="That of the other trait.")],
    out: Annotated[Path, option("DIR", "Write the results here.")],
    p1: Annotated[float, typer.Option(help="The prior that a variant affects only RUN1.")] = 1e-4,
    p2: Annotated[float, typer.Option(help="That it affects only RUN2.")] = 1e-4,
    p12: Annotated[float, typer.Option(help="That it affects both.")] = 5e-6,
    min_overlap: Annotated[
        float, typer.Option(help="The share of a signal that must lie on common variants.")
    ] = 0.5,
) -> None:
    """Find which signals of two fine-mapping runs share a causal variant."""
    from jaxstats.api.colocalisation.pairs import Settings
    from jaxstats.pipelines.colocalising.report import summary
    from jaxstats.pipelines.colocalising.run import colocalise

    pairs, loci = colocalise(run1, run2, out, Settings(p1, p2, p12, min_overlap))
    if pairs.empty:
        print("Warning: no loci with credible sets overlap. See locus_pairs.tsv.", file=sys.stderr)
    elif pairs.H4.isna().all():
        print("Warning: no pair overlaps enough. Check that the builds agree.", file=sys.stderr)
    if failed := loci.reason.str.contains("status").sum():
        print(f"Warning: {failed:,} row(s) of locus_pairs.tsv have a failed fit.", file=sys.stderr)
    print(f"{summary(pairs, loci)} See {out / 'report.html'}.")
