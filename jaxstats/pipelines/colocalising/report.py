"""The report of a colocalisation: a table of the pairs, and a paired plot of the likeliest."""

import heapq
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstats.api.colocalisation.pairs import HYPOTHESES, Matching, Settings
from jaxstats.pipelines.colocalising.runs import Locus
from jaxstats.plots.page import Block, Heading, Picture, Table, as_html
from jaxstats.plots.paired import Track, paired_plot

LIKELY = 0.8  # the H4 from which a pair is counted in the summary
_MOST_PLOTS, _MOST_ROWS = 100, 2000
_DIRECTIONS = {True: "same", False: "opposite", None: "unknown"}
_MEANINGS = "neither", "RUN1 only", "RUN2 only", "two variants", "one variant"


class _Pair(NamedTuple):
    loci: tuple[Locus, Locus]
    matching: Matching
    row: dict[str, Any]
    shared: int


class Report:
    """Keeps what it needs to plot the pairs with the highest H4."""

    def __init__(self, run1: Path, run2: Path, settings: Settings) -> None:
        self._about = (
            f"RUN1 is {run1} and RUN2 is {run2}. The priors are p1 = {settings.p1:g}, "
            f"p2 = {settings.p2:g} and p12 = {settings.p12:g}. The samples of the two runs "
            "are assumed to be independent."
        )
        self._best: list[tuple[float, int, _Pair]] = []
        self._order = itertools.count(0, -1)

    def add(
        self,
        first: Locus,
        second: Locus,
        matching: Matching,
        columns: dict[str, Any],
        shared: np.ndarray,
    ) -> None:
        """Take the pairs of two loci's signals."""
        for i, h4 in enumerate(np.nan_to_num(columns["H4"], nan=-1)):
            row = {name: values[i] for name, values in columns.items()}
            entry = h4, next(self._order), _Pair((first, second), matching, row, shared[i])
            full = len(self._best) == _MOST_PLOTS
            (heapq.heappushpop if full else heapq.heappush)(self._best, entry)

    def render(self, pairs: pd.DataFrame, loci: pd.DataFrame) -> str:
        """Return the page."""
        blocks: list[Block] = [summary(pairs, loci), self._about]
        if len(pairs) > _MOST_PLOTS:
            blocks.append(
                f"This page plots the {_MOST_PLOTS} pairs with the highest H4, and lists "
                f"{_MOST_ROWS:,} at most. signal_pairs.tsv holds all."
            )
        if len(pairs):
            ranked = pairs.sort_values("H4", ascending=False, kind="stable").head(_MOST_ROWS)
            header = "RUN1", "RUN2", "shared variant", "direction", "H3", "H4"
            caption = "H3: the signals have different causal variants. H4: they share one."
            blocks.append(Table(header, list(map(_listed, ranked.to_dict("records"))), 4, caption))
        if len(reasons := loci.reason[loci.reason != ""].value_counts()):
            rows = [[str(reason), f"{count:,}"] for reason, count in reasons.items()]
            blocks.append(Table(["not compared", "rows of locus_pairs.tsv"], rows))
        for *_, pair in sorted(self._best, reverse=True):
            blocks += _section(pair)
        return as_html("Colocalisation", blocks)


def summary(pairs: pd.DataFrame, loci: pd.DataFrame) -> str:
    """Count the results in a sentence."""
    return (
        f"Found {len(pairs):,} pair(s) of signals in {(loci.reason == '').sum():,} pair(s) of "
        f"loci: {(pairs.H4 >= LIKELY).sum():,} with H4 of at least {LIKELY}, and "
        f"{pairs.H4.isna().sum():,} with too little overlap to tell."
    )


def _listed(row: dict[Any, Any]) -> list[str]:
    signals = [f"{row[f'locus{k}']}, set {row[f'cs{k}']}" for k in "12"]
    if row["reason"]:
        return [*signals, row["reason"], "", "", ""]
    direction = _DIRECTIONS[row["same_direction"]]
    return [*signals, row["shared"], direction, f"{row['H3']:.3f}", f"{row['H4']:.3f}"]


def _section(pair: _Pair) -> Iterator[Block]:
    row, tracks = pair.row, []
    for number, locus in enumerate(pair.loci, 1):
        signal = locus.signals.names.tolist().index(cs := row[f"signal{number}"])
        lbf, members = locus.signals.lbf[signal], locus.members[signal]
        tracks.append(Track(f"{locus.name}, set {cs}", locus.position, locus.z, lbf, members))
    yield Heading(f"{tracks[0].title} and {tracks[1].title}")
    yield (
        f"The leads are {row['lead1']} and {row['lead2']}. The {row['variants']:,} common "
        f"variants hold {row['overlap1']:.0%} and {row['overlap2']:.0%} of the signals' posteriors."
    )
    if row["reason"]:
        yield f"Not compared, for {row['reason']}."
    else:
        yield (
            f"If they share a variant, it is {row['shared']} with probability "
            f"{row['shared_probability']:.2f}. Direction: {_DIRECTIONS[row['same_direction']]}."
        )
        header = [f"{name}: {meaning}" for name, meaning in zip(HYPOTHESES, _MEANINGS, strict=True)]
        yield Table(header, [[f"{row[name]:.3f}" for name in HYPOTHESES]], 0)
    caption = (
        "Left: RUN1 above RUN2, with each signal's credible set in colour and the variants that "
        "the other run lacks in a paler grey. Right: the two signals' Bayes factors at the common "
        "variants. A ring marks the likeliest shared variant."
    )
    yield Picture(paired_plot(tracks[0], tracks[1], pair.matching.place, pair.shared), caption)
