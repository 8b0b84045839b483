"""The work that the `devices` suite does: every model, gradients, studies and `finemap`."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxstats
from benchmarks import loci, suite_coloc, suite_finemap, suite_joint
from jaxstats import core
from jaxstats.runner.hardware import current_device

N = 2000


class Case(NamedTuple):
    """`call` returns numbers that devices must agree on. With `counts`, it takes one."""

    work: str
    call: Callable[..., np.ndarray]
    counts: tuple[int, int] | None = None  # on a CPU and on a GPU
    tolerance: float = 1e-6


def cases(folder: Path) -> Iterator[Case]:
    rng = np.random.default_rng(2031)
    X = loci.genotypes(rng, N, 1000)
    Z, R = loci.summaries(X, Y := loci.outcomes(rng, X, 16_384))
    yield from _studies()
    yield from _batches(Z, R)
    yield from _single_fits(rng, X, Y[:, 0], Z, R)
    yield from _other_models(rng)
    yield from _files(rng, folder)


def _studies() -> Iterator[Case]:
    def rates(study: str, precision: str, count: int) -> np.ndarray:
        given = {"replicates": count, "precision": precision, "device": current_device().platform}
        table = jaxstats.run_study(study, **given).statistics
        return table.estimate[table.statistic.isin(["coverage", "power"])].to_numpy()

    for study, precision, counts, tolerance in (
        ("susie-five-variable", "float64", (10**6, 10**8), 0.003),
        ("susie-five-variable", "float32", (10**6, 10**8), 0.003),
        ("susie-two-variable", "float64", (10**5, 10**6), 0.01),
    ):
        work = f"`{study}`, a replicate, {precision}"
        yield Case(work, partial(rates, study, precision), counts, tolerance)


def _batches(Z: np.ndarray, R: np.ndarray) -> Iterator[Case]:
    def pip(z: jax.Array, R: jax.Array) -> jax.Array:
        return core.susie_rss(z, R, N).pip

    def gradient(z: jax.Array, R: jax.Array) -> jax.Array:
        return jax.grad(lambda z: core.susie_rss(z, R, N).elbo)(z)

    @functools.cache
    def mapped(one: Callable, platform: str) -> Callable:
        if platform == "cpu":  # where one fit at a time is quicker
            return jax.jit(lambda Z, R: jax.lax.map(lambda z: one(z, R), Z))
        return jax.jit(jax.vmap(one, (0, None)))

    def batch(one: Callable, dtype: str, count: int) -> np.ndarray:
        with jax.enable_x64(dtype == "float64"):
            given = jnp.asarray(Z[:, :count].T, dtype), jnp.asarray(R, dtype)
            return np.asarray(mapped(one, current_device().platform)(*given)[:64])

    for name, one, dtype, most, tolerance in (
        ("`core.susie_rss`", pip, "float64", 16_384, 1e-6),
        ("`core.susie_rss`", pip, "float32", 16_384, 0.02),
        ("its ELBO's gradient", gradient, "float64", 4096, 1e-4),
    ):
        work = f"{name} in a batch, p = 1,000, a fit, {dtype}"
        yield Case(work, partial(batch, one, dtype), (64, most), tolerance)

    def traits(count: int) -> np.ndarray:
        return jaxstats.susie_rss(Z[:, :count], R, N).pip[:64]

    yield Case("`susie_rss` on many traits, p = 1,000, a trait", traits, (512, 4096))


def _pip(function: Callable, *arguments: object, **keywords: object) -> Callable[[], np.ndarray]:
    return lambda: function(*arguments, **keywords).pip


def _single_fits(
    rng: np.random.Generator, X: np.ndarray, y: np.ndarray, Z: np.ndarray, R: np.ndarray
) -> Iterator[Case]:
    yield Case("`susie_rss`, p = 1,000", _pip(jaxstats.susie_rss, Z[:, 0], R, N))
    sizes = N - 200 * (rng.random(len(R)) < 0.2)
    yield Case(
        "the same with uneven n and a panel", _pip(jaxstats.susie_rss, Z[:, 0], R, sizes, 500)
    )
    yield Case(
        "`susie`, binomial, 2,000 × 1,000", _pip(jaxstats.susie, X, y > 1, family="binomial")
    )
    wide = np.ascontiguousarray(np.tile(loci.genotypes(rng, 5000, 10_000), 5))
    wide[:, 10_000:] = wide[rng.permutation(5000), 10_000:]
    trait = loci.outcomes(rng, wide[:, :10_000], 1)[:, 0]
    yield Case("`susie`, 5,000 × 50,000 in int8", _pip(jaxstats.susie, wide, trait))
    steps = np.repeat([0, 1, 0.3, 1.5], 25_000) + rng.normal(size=100_000)
    yield Case("`susie_trendfilter`, 100,000 points", _pip(jaxstats.susie_trendfilter, steps))
    three, five = suite_joint.ancestries(3, 1000), suite_joint.traits(5, 1000)
    yield Case("`susie_ancestries`, 3 × 1,000", _pip(jaxstats.susie_ancestries, *three))
    yield Case("`susie_traits`, 5 × 1,000", _pip(jaxstats.susie_traits, *five))


def _other_models(rng: np.random.Generator) -> Iterator[Case]:
    names = pd.RangeIndex(1000).astype(str)
    both = [pd.DataFrame(suite_coloc.signals(rng, 1000).T, names) for _ in range(2)]
    yield Case("`coloc`, 1,000 × 1,000 signals", lambda: jaxstats.coloc(*both).H4.to_numpy())
    Y = rng.normal(size=(500, 5)) @ rng.normal(size=(5, 20_000)) + rng.normal(size=(500, 20_000))
    groups = np.arange(20_000) * 22 // 20_000
    yield Case(
        "`half_sibling`, 500 × 20,000", lambda: jaxstats.half_sibling(Y, groups=groups).signal
    )
    slope = jax.jit(jax.grad(lambda Y: (core.half_sibling(Y).signal ** 2).sum()))

    def gradient() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(slope(Y[:, :50]))

    yield Case("a gradient of `core.half_sibling`, 500 × 50", gradient)
    X = rng.normal(size=(5000, 200))
    y = X[:, 0] + 3 * rng.normal(size=5000)
    yield Case("`cv_lasso`, 5,000 × 200", lambda: jaxstats.cv_lasso(X, y).coef_min)
    rough = np.corrcoef(X[:400]).round(1)
    yield Case("`nearest_pd`, 400 × 400", partial(jaxstats.nearest_pd, rough, corr=True))


def _files(rng: np.random.Generator, folder: Path) -> Iterator[Case]:
    def sets(**given: Path) -> np.ndarray:
        with tempfile.TemporaryDirectory() as out:
            where = current_device().platform
            return jaxstats.finemap(out=out, device=where, say=str, **given).sets.to_numpy()

    suite_finemap.write_gwas(folder, rng, 1_000_000)
    suite_finemap.write_expression(folder, rng)
    gwas = {"sumstats": folder / "gwas.regenie.gz", "regions": folder / "regions.tsv"}
    genes = {"genotypes": folder / "donors", "phenotypes": folder / "genes.bed"}
    yield Case("`finemap`, 200 loci", partial(sets, genotypes=folder / "panel", **gwas))
    yield Case("`finemap`, 1,000 genes", partial(sets, **genes))
