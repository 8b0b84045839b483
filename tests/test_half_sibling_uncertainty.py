"""Standard errors, tests and factors, against simulations with known truth."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxstats import core, half_sibling
from jaxstats.core.siblings.effects import two_sided_p
from jaxstats.core.siblings.inputs import EXTRAS

SAMPLES, GENES, CHANGED = 24, 800, 80
TREATED = np.repeat([0.0, 1.0], 12)
BATCH = np.repeat([0.0, 1.0, 0.0, 1.0], [9, 3, 3, 9])


def hidden(rng):
    """Return a batch that is confounded 9:3 with the treatment, and two more factors."""
    factors = np.c_[2 * BATCH, rng.normal(size=(SAMPLES, 2))]
    return factors, factors @ rng.normal(size=(3, GENES))


def effect(rng, size):
    return size * rng.choice([-1, 1], GENES) * (np.arange(GENES) < CHANGED)


def told_the_number(Y):
    """Return the p-values of a linear model with three principal components."""
    design = np.c_[TREATED, np.ones(SAMPLES), np.linalg.svd(Y - Y.mean(0), False)[0][:, :3]]
    slopes, squares = np.linalg.lstsq(design, Y)[:2]
    t = slopes[0] / np.sqrt(squares / 19 * np.linalg.inv(design.T @ design)[0, 0])
    return 2 * stats.t.sf(abs(t), 19)


@pytest.mark.parametrize("sources", [0, 1, 3], ids=["equal loadings", "one", "three"])
def test_intervals_cover_the_true_signal(rng, sources):
    covered = []
    for _ in range(60):
        own = rng.normal(size=(60, 10)) * rng.uniform(0.5, 2, 10)
        loadings = rng.normal(0.5, 1, (sources, 10)) if sources else np.ones((1, 10))
        fit = half_sibling(own + 4 * rng.normal(size=(60, len(loadings))) @ loadings)
        wrong = fit.signal - own
        covered.append(abs(wrong - wrong.mean(0)) < 1.96 * fit.signal_se)
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.filterwarnings("ignore:.*mean effect")
def test_effects_are_calibrated_and_powerful_when_batches_are_confounded(rng):
    ours, theirs, covered = [], [], []
    for _ in range(12):
        (factors, noise), truth = hidden(rng), effect(rng, 1.5)
        own = rng.normal(size=noise.shape) * rng.lognormal(0, 0.3, GENES)
        Y = own + noise + np.outer(TREATED, truth)
        fit = half_sibling(Y, protect=TREATED)
        ours.append(fit.effects.p < 0.05)
        theirs.append(told_the_number(Y) < 0.05)
        covered.append(abs(fit.effects.estimate - truth) < 2.03 * fit.effects.se)
        design = np.c_[np.ones(SAMPLES), fit.factors]
        assert design.shape[1] <= 6
        assert (np.linalg.lstsq(design, factors)[1] < 0.02 * SAMPLES * factors.var(0)).all()
    ours, theirs = np.array(ours), np.array(theirs)
    assert 0.04 < ours[:, CHANGED:].mean() < 0.06
    assert ours[:, :CHANGED].mean() >= theirs[:, :CHANGED].mean()
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize(("level", "dispersion"), [(5, 0.1), (1.5, 0.3)])
def test_counts_lose_library_size_and_batches_and_keep_their_fold_changes(rng, level, dispersion):
    rejected, kept = [], []
    for _ in range(6):
        truth, sizes = effect(rng, 1), 0.4 * rng.normal(size=(SAMPLES, 1)) + 0.5 * TREATED[:, None]
        rates = np.exp(rng.normal(level, 1.5, GENES) + np.outer(TREATED, truth))
        rates = rates * rng.gamma(1 / dispersion, dispersion, rates.shape)
        Y = rng.poisson(rates * np.exp(sizes + 0.3 * hidden(rng)[1]))
        Y[:, -1] = 0
        fit, many = half_sibling(Y, family="poisson", protect=TREATED), Y.min(0) > 10
        np.testing.assert_array_equal(fit.signal == 0, Y == 0)
        assert fit.signal.min() == 0
        np.testing.assert_allclose(fit.signal.mean(0), Y.mean(0))
        before, after = (np.log(x[:, many] / rates[:, many]).var(0).mean() for x in (Y, fit.signal))
        assert after < before / 3
        assert fit.effects.p.iloc[-1] > 0.1
        rejected.append(fit.effects.p[CHANGED:] < 0.05)
        kept.extend((fit.effects.estimate * truth)[(Y.mean(0) > 5) & (truth != 0)])
    assert 0.035 < np.mean(rejected) < 0.06
    assert np.mean(kept) == pytest.approx(1, abs=0.06)


def test_p_values_are_students(x64):
    t, freedom = np.meshgrid([0, 0.02, 0.5, 2, 6, 30], [1, 3, 20, 1e5])
    np.testing.assert_allclose(two_sided_p(t**2, freedom), 2 * stats.t.sf(t, freedom), rtol=1e-5)


def test_effects_without_covariates_name_the_remedy(rng):
    with pytest.raises(ValueError, match="Pass them as protect"):
        _ = half_sibling(rng.normal(size=(60, 10))).effects


@pytest.mark.slow
def test_every_extra_of_counts_has_its_derivative(rng, x64):
    Y = rng.poisson(50 * np.exp(rng.normal(size=(SAMPLES, 1)) * rng.normal(size=6))) + 1.0
    known = {"protect": TREATED, "shared": rng.normal(size=SAMPLES), "penalty": 5.0}

    def total(Y):
        fit = core.half_sibling(Y, family="poisson", extras=EXTRAS, **known)
        parts = fit.signal, fit.signal_se, fit.factors, fit.effects.estimate, fit.effects.se
        return sum((part**2).mean() ** 0.5 for part in parts)

    step = 1e-6 * Y * rng.normal(size=Y.shape)
    expected = float(total(Y + step) - total(Y - step)) / 2
    assert float(jax.jvp(total, (Y,), (step,))[1]) == pytest.approx(expected, rel=1e-4)
