"""Every public function and command, first call and later, on shapes that nothing is tuned to."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import jaxstats
from benchmarks import loci
from benchmarks.harness import Row, cold, once, warm

_EXAMPLES = Path(__file__).parents[1] / "examples"


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2034)
    for n, p in ((83, 37), (3100, 2300)):
        for name, work in _calls(rng, n, p).items():
            first = once(work)
            yield Row(f"{name}, {n:,} × {p:,}", warm(work, 3), note=f"first call {first:.1f} s")
    yield from _commands()


def _calls(rng: np.random.Generator, n: int, p: int) -> dict[str, Callable[[], object]]:
    X = loci.genotypes(rng, n, p) + rng.normal(0, 0.01, (n, p))
    Y = loci.outcomes(rng, X, 12, 2, z=6)
    y, (Z, R), centred = Y[:, 0] - Y[:, 0].mean(), loci.summaries(X, Y), X - X.mean(0)
    series = rng.normal(size=(n, 3)) @ rng.normal(size=(3, p)) + rng.normal(size=(n, p))
    z, fit, few = Z[:, 0], jaxstats.susie_rss, p // 5
    counts = rng.poisson(20 * np.exp(series / 5))
    marks = [rng.random((p, 4)) < 0.2 for _ in Z.T]
    return {
        "`susie`": partial(jaxstats.susie, X, y),
        "`susie`, 9 covariates": partial(jaxstats.susie, X, y, covariates=rng.normal(size=(n, 9))),
        "`susie_ss`": partial(jaxstats.susie_ss, centred.T @ centred, y @ centred, y @ y, n),
        "`susie_rss`": partial(fit, z, R, n),
        "`susie_rss`, refined": partial(fit, z, R, n, refine=True),
        "`susie_rss`, infinitesimal": partial(fit, z, R, n, unmappable_effects="inf"),
        "`susie_rss` on genotypes": lambda: fit(z, jaxstats.LD.from_genotypes(X), n),
        "`susie`, binomial": partial(jaxstats.susie, X, y > 0, family="binomial"),
        "`susie_trendfilter`, a column": partial(jaxstats.susie_trendfilter, y),
        "`susie_ancestries`, 2": partial(jaxstats.susie_ancestries, Z[:, :2], [R, R], n),
        "`susie_traits`, 3": partial(jaxstats.susie_traits, Z[:, :3], R, n),
        "`estimate_s_rss`": partial(jaxstats.estimate_s_rss, z, R, n),
        "`kriging_rss`": partial(jaxstats.kriging_rss, z, R, n),
        "`learn_prior`, 12 loci": partial(jaxstats.learn_prior, [(z, R, n) for z in Z.T], marks),
        "`half_sibling`": partial(jaxstats.half_sibling, series),
        "`half_sibling`, one target": partial(jaxstats.half_sibling, series[:, 0], series[:, 1:]),
        "`half_sibling`, ridge": partial(jaxstats.half_sibling, series, method="ridge"),
        "`half_sibling`, counts": partial(jaxstats.half_sibling, counts, family="poisson"),
        "`half_sibling`, effects": lambda: jaxstats.half_sibling(series, protect=y).effects,
        "`cv_lasso`, a fifth of the columns": partial(jaxstats.cv_lasso, X[:, :few], y),
        "`nearest_pd`, likewise": partial(jaxstats.nearest_pd, R[:few, :few].round(1)),
    }


def _commands() -> Iterator[Row]:
    def best(*command: object) -> float:
        return min(cold(sys.executable, *command)[0] for _ in range(5))

    yield Row("`jaxstats --help`", best("-m", "jaxstats", "--help"))
    yield Row("`import jaxstats`", best("-c", "import jaxstats"))
    with_susie = best("-c", "from jaxstats import susie")
    yield Row(
        "`from jaxstats import susie`", with_susie, {"`import jax`": best("-c", "import jax")}
    )
    with tempfile.TemporaryDirectory() as folder:
        gwas = "--sumstats", _EXAMPLES / "gwas.tsv", "--genotypes", _EXAMPLES / "panel"
        for name, arguments in {
            "info": [],
            "study run": ["susie-five-variable", "--replicates", 777, "--out", "{}"],
            "study report": [f"{folder}/study run0"],
            "study replay": [f"{folder}/study run0", 5],
            "finemap": [*gwas, "--out", "{}"],
            "coloc": [f"{folder}/finemap0", f"{folder}/finemap1", "--out", "{}"],
            "denoise": [_EXAMPLES / "weights.csv", "--out", "{}.csv"],
        }.items():
            command = sys.executable, "-m", "jaxstats", *name.split(), *arguments
            first, second = (
                cold(*(str(part).format(f"{folder}/{name}{i}") for part in command), cache=folder)[
                    0
                ]
                for i in range(2)
            )
            yield Row(f"`jaxstats {name}`, small input", second, note=f"first run {first:.1f} s")
