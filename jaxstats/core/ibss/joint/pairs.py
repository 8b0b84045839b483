"""Escape a local optimum of several ancestries, by moving two effects at once.

IBSS moves one effect at a time, so it can settle on a variable that only tags two others. The
Bayes factor of a pair has a closed form, which finds those two for far less than a refit costs.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import control
from jaxstats.core.ibss.effect import total
from jaxstats.core.ibss.loop import State, run
from jaxstats.core.ibss.protocols import Model
from jaxstats.core.numerics import divide, root_or_zero, select
from jaxstats.core.status import Status

_CORRELATION = 0.75  # between an effect's sizes: one pattern stands in for the mixture
_TRIES, _PROXY = 8, 0.8  # the variables tried as one of a pair, and the r² that makes two alike
_STRONG = 5  # the χ² that an effect must explain to be moved
_UNSEEN = 0.05  # a mean below this share of its effect's greatest is no part of the fit
_SLACK = 5  # in log odds, for what that one pattern and the effects held still get wrong


class _Side(NamedTuple):
    """The evidence for one variable of a pair, or for each of p: shape (K, 1) or (K, p)."""

    score: jax.Array
    precision: jax.Array


class _Pair(NamedTuple):
    exponent: jax.Array  # of its Bayes factor
    log_factor: jax.Array
    first: jax.Array  # the posterior mean sizes
    second: jax.Array


class _Move(NamedTuple):
    gain: jax.Array  # in log odds
    effects: jax.Array  # (2,)
    b: jax.Array  # (2, K, p) their new means


def run_with_pairs(model: Model, fresh: State, tol: ArrayLike, max_iter: ArrayLike) -> State:
    """Run the loop, and again from the most promising move for as long as the ELBO gains."""
    Round = tuple[State, State, jax.Array, jax.Array]  # the best, a start, whether to try it, count

    def one_round(carry: Round) -> Round:
        best, begin, _, rounds = carry
        found = run(model, begin, tol, max_iter)
        sound = found.status <= Status.NOT_CONVERGED
        better = (rounds == 0) | sound & (found.elbo > best.elbo + tol)
        move = _best_move(model, found, better & sound)
        promising = move.gain > 0
        begin = control.cond(promising, lambda: _moved(model, fresh, found, move), lambda: found)
        return select(better, found, best), begin, promising, rounds + 1

    first, L = (fresh, fresh, jnp.array(True), jnp.int32(0)), len(fresh.effects.V)
    return control.while_loop(lambda c: c[2] & (c[3] <= L), one_round, first)[0]


def _moved(model: Model, fresh: State, state: State, move: _Move) -> State:
    old, which = state.effects, move.effects
    fitted = jax.lax.map(lambda b: model.likelihood.gram.times(b, sparse=True), move.b)
    V = old.V.at[which].set(old.V[which[0]])
    b, fitted = old.b.at[which].set(move.b), old.fitted.at[which].set(fitted)
    effects = old._replace(used=V, V=V, b=b, fitted=fitted)
    return fresh._replace(effects=effects, parameters=state.parameters)


def _best_move(model: Model, state: State, wanted: jax.Array) -> _Move:
    """Move each strong effect with the weakest other, and with the one that overlaps it most."""
    effects, L = state.effects, len(state.effects.V)
    likelihood: Any = model.likelihood.given(state.parameters)
    weights = model.places.weights * model.places.varies
    log_prior = jnp.where(weights > 0, jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf)
    chi2 = (effects.b**2 * effects.evidence.precision).sum(1)
    leads, seen = chi2.argmax(1), (chi2 > _UNSEEN**2 * chi2.max(1, keepdims=True))
    strong = (effects.b * effects.evidence.score).sum((1, 2)) > _STRONG
    seen = (seen & strong[:, None]).any(0)

    overlap, itself = jnp.tensordot(effects.b, effects.fitted, [(1, 2)] * 2), jnp.eye(L, dtype=bool)
    weakest = jnp.where(itself, jnp.inf, jnp.diag(overlap)).argmin(1)
    closeness = divide(jnp.abs(overlap), root_or_zero(jnp.diag(overlap)))
    closest, own = jnp.where(itself, -1, closeness).argmax(1), jnp.arange(L)
    repeats = (closest == weakest) | (closest[closest] == own) & strong[closest] & (closest < own)
    moves = jnp.stack([jnp.tile(own, 2), jnp.concatenate([weakest, closest])], 1)
    listed = jnp.concatenate([strong, strong & ~repeats]) & wanted
    b, fitted = total(effects.b), total(effects.fitted)

    def consider(state: tuple[jax.Array, _Move]) -> tuple[jax.Array, _Move]:
        left, best = state
        which = moves[left.argmax()]
        others = b - total(effects.b[which]), fitted - total(effects.fitted[which])
        evidence, V = likelihood.evidence(*others), effects.V[which[0]]
        locus = _Locus(_Side(evidence.score, evidence.precision), likelihood.gram, log_prior, V)
        pair = locus.search(log_prior - _SLACK * seen)
        odds, alone, sizes = jax.vmap(locus.judge)(jnp.stack([pair, leads[which]]))
        gain = odds[0] - jnp.maximum(odds[1], alone[1]) + _SLACK * (1 - seen[pair].sum())
        means = sizes[0] * evidence.stretch * (pair[:, None, None] == jnp.arange(len(seen)))
        move = select(gain > best.gain, _Move(gain, which, means), best)
        return left & (jnp.arange(2 * L) != left.argmax()), move

    none = _Move(jnp.full_like(effects.V[0], -jnp.inf), moves[0], jnp.zeros_like(effects.b[:2]))
    return control.while_loop(lambda state: state[0].any(), consider, (listed, none))[1]


@dataclasses.dataclass(frozen=True)
class _Locus:
    """What is left to explain once two effects are taken out."""

    every: _Side
    gram: Any
    log_prior: jax.Array
    V: jax.Array

    def search(self, wanted: jax.Array) -> jax.Array:
        """Give strong and unlike variables their best partners. Then improve on the best pair."""
        Search = tuple[jax.Array, jax.Array, jax.Array]  # candidates' ranks, a pair, and its rank
        variables = jnp.arange(len(self.log_prior))

        def add(i: jax.Array, state: Search) -> Search:
            ranks, pair, best = state
            j = jnp.where(i < _TRIES, ranks.argmax(), pair[1])
            one, r = self._side(j), self.gram.correlations(j, variables)
            found = _pair(one, self.every, r, self.V).exponent + wanted + wanted[j]
            found = jnp.where(variables == j, -jnp.inf, found)
            alike = total(one.precision * r**2) > _PROXY * one.precision.sum()
            new = jnp.stack([j, found.argmax()]), found.max()
            return jnp.where(alike, -jnp.inf, ranks), *select(new[1] > best, new, (pair, best))

        ranks = self._alone(self.every).exponent + wanted
        first = ranks, jnp.full(2, ranks.argmax()), jnp.full_like(self.V, -jnp.inf)
        return control.fori_loop(0, _TRIES + 1, add, first)[1]

    def judge(self, pair: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return the log odds of a pair and of its first variable alone, and the pair's sizes."""
        one, other = self._side(pair[0]), self._side(pair[1])
        both = _pair(one, other, self.gram.correlations(pair[0], pair[1:]), self.V)
        alone, priors = self._alone(one), self.log_prior[pair]
        return (
            (both.exponent + both.log_factor)[0] + priors.sum(),
            (alone.exponent + alone.log_factor)[0] + priors[0],
            jnp.stack([both.first, both.second]),
        )

    def _side(self, j: jax.Array) -> _Side:
        return _Side(*(values[:, j, None] for values in self.every))

    def _alone(self, one: _Side) -> _Pair:
        zero = jnp.zeros_like(one.score)
        return _pair(one, _Side(zero, zero), zero, self.V)


def _pair(one: _Side, other: _Side, r: jax.Array, V: jax.Array) -> _Pair:
    """Integrate out the sizes that are each ancestry's own, and then those that are common."""
    own, common = V * (1 - _CORRELATION), V * _CORRELATION
    cross = r * jnp.sqrt(one.precision) * jnp.sqrt(other.precision)
    each = _Block(one.precision, other.precision, cross, own)
    scores = each.solve(one.score, other.score)
    (first, between), (_, second) = (
        each.solve(one.precision, cross),
        each.solve(cross, other.precision),
    )
    pooled, summed = (
        _Block(total(first), total(second), total(between), common),
        [*map(total, scores)],
    )
    shared = [common * x for x in pooled.solve(*summed)]
    exponent = own * total(one.score * scores[0] + other.score * scores[1])
    exponent += shared[0] * summed[0] + shared[1] * summed[1]
    log_determinant = total(jnp.log(each.determinant)) + jnp.log(pooled.determinant)
    sizes = each.solve(shared[0] + own * one.score, shared[1] + own * other.score)
    return _Pair(exponent / 2, -log_determinant / 2, *sizes)


class _Block:
    """I + variance · [[first, cross], [cross, second]], for many such matrices at once."""

    def __init__(self, first: jax.Array, second: jax.Array, cross: jax.Array, variance: jax.Array):
        self._first, self._second = 1 + variance * first, 1 + variance * second
        self._cross = variance * cross
        # It is at least 1, unless rounding or a correlation beyond 1 says otherwise.
        self.determinant = jnp.maximum(self._first * self._second - self._cross**2, 1)

    def solve(self, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Multiply a vector by the inverse."""
        scale = 1 / self.determinant
        return scale * (self._second * x - self._cross * y), scale * (
            self._first * y - self._cross * x
        )
