"""Slow, plain versions of the models, written from their definitions and sharing no code."""

import itertools

import numpy as np
from scipy import optimize, special, stats


def genotypes(rng, n, p, block=25):
    """Allele counts in blocks of linkage disequilibrium."""
    latent = rng.normal(size=(p, 2 * n))
    for j in range(1, p):
        if j % block:
            r = rng.choice([0.7, 0.95, 0.995])
            latent[j] = r * latent[j - 1] + np.sqrt(1 - r**2) * latent[j]
    threshold = np.repeat(rng.uniform(0, 1, p), 5)[:p]
    alleles = threshold < latent.T
    return alleles[:n].astype(float) + alleles[n:]


def trait(rng, X, effects=3, explained=0.25):
    """Return an outcome and its causal variables."""
    causal = rng.choice(X.shape[1], effects, replace=False)
    genetic = stats.zscore(X[:, causal]) @ rng.choice([-1, 1], effects)
    noise = rng.normal(size=len(X)) * np.sqrt(1 - explained)
    return genetic / genetic.std() * np.sqrt(explained) + noise, causal


def z_scores(X, y):
    r = stats.zscore(X).T @ stats.zscore(y) / len(y)
    return r * np.sqrt((len(y) - 2) / (1 - r**2))


def log_bayes_factors(X, residual, V, sigma2):
    squares = (X**2).sum(0)
    estimate, variance = X.T @ residual / squares, sigma2 / squares
    alternative = stats.norm.logpdf(estimate, scale=np.sqrt(variance + V))
    return alternative - stats.norm.logpdf(estimate, scale=np.sqrt(variance))


def best_variance(X, residual, sigma2):
    def loss(log_V):
        lbf = log_bayes_factors(X, residual, np.exp(log_V), sigma2)
        return -special.logsumexp(lbf, b=1 / len(lbf))

    start = min(np.arange(-14, 3, 0.5), key=loss)
    found = optimize.minimize_scalar(
        loss, bounds=(start - 0.5, start + 0.5), options={"xatol": 1e-9}
    )
    return np.exp(found.x) if found.fun < 0 else 0.0


def ibss(X, y, L, sweeps, method):
    """SuSiE on rows that are already centred and scaled. Returns PIPs and the last ELBO."""
    n, p = X.shape
    alpha, mean, variance = np.full((L, p), 1 / p), np.zeros((L, p)), np.zeros((L, p))
    sigma2, squares = y.var(ddof=1), (X**2).sum(0)
    V, divergence = np.full(L, 0.2 * sigma2), np.zeros(L)
    for _ in range(sweeps):
        for k in range(L):
            residual = y - X @ np.delete(alpha * mean, k, 0).sum(0)
            if method == "optim":
                V[k] = best_variance(X, residual, sigma2)
            lbf = log_bayes_factors(X, residual, V[k], sigma2)
            if V[k] == 0 or (method == "simple" and special.logsumexp(lbf, b=1 / p) <= 0):
                V[k], alpha[k], mean[k], variance[k], divergence[k] = 0, 1 / p, 0, 0, 0
                continue
            alpha[k] = special.softmax(lbf)
            variance[k] = 1 / (1 / V[k] + squares / sigma2)
            mean[k] = variance[k] * (X.T @ residual) / sigma2
            normal = (np.log(V[k] / variance[k]) + (variance[k] + mean[k] ** 2) / V[k] - 1) / 2
            divergence[k] = special.rel_entr(alpha[k], 1 / p).sum() + alpha[k] @ normal
            if method == "EM":
                V[k] = alpha[k] @ (variance[k] + mean[k] ** 2)
        fitted = (alpha * mean) @ X.T
        erss = ((y - fitted.sum(0)) ** 2).sum() - (fitted**2).sum()
        erss += (alpha * (variance + mean**2) * squares).sum()
        elbo = -n / 2 * np.log(2 * np.pi * sigma2) - erss / (2 * sigma2) - divergence.sum()
        sigma2 = erss / n
    return 1 - (1 - alpha[V > 0]).prod(0), elbo


def credible_sets(alpha, correlation, coverage, min_abs_corr):
    """Map each distinct pure set to its least and mean purity."""
    found = {}
    for row in alpha:
        order = np.argsort(-row, kind="stable")
        members = tuple(sorted(order[: np.searchsorted(row[order].cumsum(), coverage) + 1]))
        pairs = [abs(correlation[pair]) for pair in itertools.combinations(members, 2)] or [1]
        if min(pairs) >= min_abs_corr:
            found[members] = min(pairs), np.mean(pairs)
    return found


def locus(seed, n=200, p=40):
    """Return genotypes and an outcome with three effects."""
    rng = np.random.default_rng(seed)
    X = genotypes(rng, n, p)
    return X, trait(rng, X, explained=0.25 if n > 100 else 0.6)[0]


def members(fit):
    return sorted(tuple(found.variables) for found in fit.sets)


def mixture_ibss(X, y, L, sweeps, grid, weights):
    """SuSiE with a fixed mixture prior and unit noise. Returns alpha, the means and the ELBO."""
    squares, joint = (X**2).sum(0), np.zeros((L, len(grid), X.shape[1]))
    variance = 1 / (1 / grid[:, None] + squares)
    mean, prior = np.zeros_like(joint), weights[:, None] / X.shape[1]
    for k in list(range(L)) * sweeps:
        residual = y - X @ np.delete(joint * mean, k, 0).sum((0, 1))
        lbf = np.array([log_bayes_factors(X, residual, V, 1) for V in grid])
        joint[k], mean[k] = special.softmax(lbf + np.log(prior)), variance * (X.T @ residual)
    second, b = variance + mean**2, (joint * mean).sum(1)
    normal = (np.log(grid[:, None] / variance) + second / grid[:, None] - 1) / 2
    divergence = (special.rel_entr(joint, prior) + joint * normal).sum()
    erss = (
        ((y - X @ b.sum(0)) ** 2).sum() - ((b @ X.T) ** 2).sum() + (joint * second * squares).sum()
    )
    return joint.sum(1), b.sum(0), -len(y) / 2 * np.log(2 * np.pi) - erss / 2 - divergence
