"""Half-sibling regression's intervals and tests against known truth, on heavy-tailed data."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import signal, stats

from jaxstats import half_sibling


def _noise(rng: np.random.Generator, points: int, series: int, sources: int) -> np.ndarray:
    return 4 * rng.standard_t(6, (points, sources)) @ rng.uniform(-0.5, 1.5, (sources, series))


def coverage(points: int, series: int, sources: int, replicates: int, slow: float = 0) -> float:
    """Return the share of 95% intervals that hold the true, centred signal."""
    rng, covered = np.random.default_rng(11), []
    for _ in range(replicates):
        own = signal.lfilter([1], [1, -slow], rng.laplace(size=(points, series)), 0)
        own *= (1 - slow**2) ** 0.5 * rng.lognormal(0, 0.4, series)
        fit = half_sibling(own + _noise(rng, points, series, sources))
        wrong = fit.signal - own
        covered.append(np.mean(abs(wrong - wrong.mean(0)) < 1.96 * fit.signal_se))
    return float(np.mean(covered))


def rejections(series: int, replicates: int, counts: bool = False) -> np.ndarray:
    """Return the rates for null and changed series: ours, then a linear model's with 4 components.

    Two batches of 12 samples are confounded 9:3 with a treatment of a tenth of the series.
    """
    rng, rates = np.random.default_rng(12), []
    treated, batch = np.repeat([0.0, 1], 12), np.repeat([0, 1, 0, 1], [9, 3, 3, 9])
    changed = np.arange(series) < series // 10
    for _ in range(replicates):
        own = rng.standard_t(10, (24, series)) * rng.gamma(6, 1 / 6, series) ** -0.5
        Y = own + _noise(rng, 24, series, 3) / 4 + np.outer(batch, rng.laplace(0.5, 1.5, series))
        Y += np.outer(treated, changed * rng.normal(0.5, 2, series))
        if counts:
            Y = rng.poisson(
                np.exp(0.3 * Y + rng.uniform(0, 7, series)) * rng.uniform(0.3, 2, (24, 1))
            )
        with warnings.catch_warnings(action="ignore"):
            fit = half_sibling(Y, protect=treated, family="poisson" if counts else "gaussian")
        Y = np.log((Y + 0.5) / Y.sum(1, keepdims=True)) if counts else Y
        design = np.c_[treated, np.ones(24), np.linalg.svd(Y - Y.mean(0), False)[0][:, :4]]
        slopes, squares = np.linalg.lstsq(design, Y)[:2]
        t = slopes[0] / np.sqrt(squares / 18 * np.linalg.inv(design.T @ design)[0, 0])
        both = fit.effects.p.to_numpy(), 2 * stats.t.sf(abs(t), 18)
        rates.append([(p[which] < 0.05).mean() for p in both for which in (~changed, changed)])
    return np.mean(rates, 0)


def report() -> Iterator[str]:
    for shape in (20, 10, 1, 300), (500, 20, 3, 30), (24, 2000, 3, 5), (500, 20, 3, 30, 0.9):
        slow = ", slow signals" * (len(shape) > 4)
        yield f"{shape[0]} points × {shape[1]:,} series{slow}: {coverage(*shape):.1%} covered"
    for design in (2000, 20), (2000, 10, True), (20, 300):
        rates = "null {:.1%}, power {:.1%}; with components {:.1%}, {:.1%}"
        kind = "counts" if len(design) > 2 else "measurements"
        yield f"{design[0]:,} series of {kind}: {rates.format(*rejections(*design))}"


if __name__ == "__main__":
    print(*report(), sep="\n")
