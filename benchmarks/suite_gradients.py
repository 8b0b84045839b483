"""Value and gradient through `core.susie_rss`, beside the fit alone and unrolled sweeps."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import loci
from benchmarks.harness import Row, warm
from jaxstats import core

N, TRAITS = 2000, 10


def _implicit(z: jax.Array, weights: jax.Array, R: jax.Array) -> jax.Array:
    return core.susie_rss(z, R, N, prior_weights=weights, check_ld=False).pip


def _unrolled(z: jax.Array, weights: jax.Array, R: jax.Array, sweeps: int) -> jax.Array:
    """IBSS as one would write it for autodiff: a fixed number of sweeps, with EM for V."""

    def update(residual: jax.Array, effect: tuple) -> tuple:
        fitted, V, _ = effect
        score, shrinkage = residual + fitted, V / (1 + V)
        alpha = jax.nn.softmax(jnp.log(weights) + shrinkage * score**2 / 2)
        fitted = R @ (alpha * shrinkage * score)
        return score - fitted, (fitted, shrinkage + alpha @ (shrinkage * score) ** 2, alpha)

    zeros = jnp.zeros((10, len(z)))
    start = z, (zeros, jnp.full(10, 50.0), zeros)
    end, _ = jax.lax.scan(lambda s, _: (jax.lax.scan(update, *s), None), start, length=sweeps)
    return 1 - (1 - end[1][2]).prod(0)


def _seconds(pip: Callable, wrt: int | None, Z: list[jax.Array], R: jax.Array) -> float:
    def loss(z: jax.Array, weights: jax.Array, R: jax.Array) -> jax.Array:
        return jnp.cos(jnp.arange(len(z))) @ pip(z, weights, R)

    compiled, weights = jax.jit(loss if wrt is None else jax.value_and_grad(loss, wrt)), R[0] ** 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(compiled(Z[0], weights, R)))
    return warm(lambda: [jax.block_until_ready(compiled(z, weights, R)) for z in Z], 3) / len(Z)


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2029)
    for p in (1000, 5000):
        X = loci.genotypes(rng, N, p)
        Z, R = loci.summaries(X, loci.outcomes(rng, X, TRAITS))
        with jax.enable_x64(True):
            Z, R = list(jnp.asarray(Z.T)), jnp.asarray(R)
            sweeps = round(np.mean([core.susie_rss(z, R, N, check_ld=False).niter for z in Z]))
            fit, rows = _seconds(_implicit, None, Z, R), []
            for wrt, name in enumerate(("z", "the prior weights")):
                ours = _seconds(_implicit, wrt, Z, R)
                peer = {"unrolled": _seconds(partial(_unrolled, sweeps=sweeps), wrt, Z[:2], R)}
                work = f"value and gradient in {name}, p = {p:,}"
                rows.append(Row(work, ours, peer, f"{ours / fit:.1f}× the fit"))
        yield from rows
