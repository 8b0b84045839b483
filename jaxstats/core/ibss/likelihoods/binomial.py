"""Logistic regression, for an outcome of cases and controls. Effects are in log odds.

Each effect takes the others' mean as an offset, and the intercept and covariates are refitted for
it. Score tests screen the variables, and the leading ones get a logistic regression each: unlike
the score, its deviance holds for rare variants and rare cases.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxstats.core import control, linalg
from jaxstats.core.ibss.effect import total
from jaxstats.core.ibss.evidence import ScaledEvidence
from jaxstats.core.ibss.likelihoods.reporting import Noise
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.operators import Design
from jaxstats.core.ibss.protocols import Assessment, Posterior
from jaxstats.core.ibss.samples import Samples
from jaxstats.core.numerics import divide, record, root
from jaxstats.core.products import combine_rows, dot_rows

_FITTED_SHARE, _LEAST_FITTED, _BATCH = 8, 64, 8  # one variable in so many gets its own regression
_MOST_STEPS, _LAST_STEP = 50, 0.01  # of Newton's method, after which two more are exact
_RIDGE = 1e-6  # keeps the coefficient of a covariate that separates the cases finite
_WIDEST = 10  # the same for a variable: the prior sd of the log odds across its range


@record
class Predictor:
    """The `Operator` of this likelihood, which gives X·b where the others give X'X·b."""

    design: Design

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        design = self.design
        return design.residual(combine_rows(design.scale * b, design.variables, sparse))


class _Share(NamedTuple):
    divergence: jax.Array
    uncertainty: jax.Array  # what the spread of its posterior takes from the log likelihood


@record
class Binomial:
    """A `Likelihood`. Its ELBO is a quadratic approximation about the posterior mean."""

    design: Design
    samples: Samples
    y: jax.Array  # (n,) 1 for a case
    null: jax.Array  # the coordinates in `design.basis` of the fit without effects

    @property
    def gram(self) -> Predictor:
        return Predictor(self.design)

    @property
    def gram_moves(self) -> bool:
        return False

    @property
    def watches_alpha(self) -> bool:
        return False

    @property
    def elbo_is_stationary(self) -> bool:
        return False

    def start(self) -> None:
        return None

    def given(self, parameters: Any) -> Self:
        return self

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> ScaledEvidence:
        design, odds = self.design, self._log_odds(others_fitted)[0]
        chance = jax.nn.sigmoid(odds)
        weights = design.counted * chance * jax.nn.sigmoid(-odds)
        weighted, rest = design.basis * weights, design.counted * (self.y - chance)
        first = dot_rows(design.variables, jnp.vstack([rest, weighted]))
        squares = dot_rows(design.variables, weights, 2)
        slopes = first[:, 1:] @ linalg.invert_small(weighted @ design.basis.T)
        information = squares - (slopes * first[:, 1:]).sum(1)
        rounding = 1000 * jnp.finfo(odds.dtype).eps * squares
        varies = self.samples.varies & (information > rounding)
        spread = root(information, varies)
        z = varies * (first[:, 0] - slopes @ (design.basis @ rest)) / spread
        kept, estimate = self._against_score(z, spread, slopes, odds)
        precision = self.samples.d * weights.sum() / self.samples.n
        typical = root(precision, varies)
        stretch = estimate * typical * self.samples.x_scale / (spread * jnp.sqrt(kept))
        return ScaledEvidence(z * jnp.sqrt(kept) * typical, precision, stretch)

    def _against_score(
        self, z: jax.Array, spread: jax.Array, slopes: jax.Array, odds: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return each variable's deviance over z², and its estimate over the score's."""
        design = self.design

        def regress(j: jax.Array) -> tuple[jax.Array, jax.Array]:
            x = design.variables[j] - slopes[j] @ design.basis
            ridge = jnp.array([0, (jnp.ptp(x) / _WIDEST) ** 2]) + _RIDGE
            columns = jnp.stack([design.counted, x])
            found = self._maximise(columns, odds, ridge, jnp.zeros_like(ridge))
            gain = self._log_likelihood(odds + found @ columns, odds) - ridge @ found**2 / 2
            return 2 * gain, found[1]

        count = min(len(z), max(len(z) // _FITTED_SHARE, _LEAST_FITTED))
        leading = jax.lax.top_k(jnp.abs(jax.lax.stop_gradient(z)).astype(jnp.float32), count)[1]
        deviance, estimate = jax.lax.map(regress, leading, batch_size=_BATCH)
        own, clear = z[leading], (z[leading] ** 2 > 0.1) & (deviance > 0)
        kept = jnp.where(clear, divide(deviance, own**2), 1)
        estimate = jnp.where(clear, divide(estimate * spread[leading], own), 1)
        # The last fitted counts as the rest do, or swapping the two could make the fit cycle.
        trust = jnp.clip(own**2 - (own[-1] ** 2 if count < len(z) else 0), 0, 1)
        # The rest must not overtake those that were fitted merely because those lost.
        rest = jnp.minimum(((trust * kept) @ own**2 + 1) / (trust @ own**2 + 1), 1)
        kept, estimate = (
            jnp.full_like(z, rest).at[leading].add(trust * (found - rest))
            for found in (kept, estimate)
        )
        return kept, estimate

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> _Share:
        given, own = posterior.given, evidence.precision / evidence.stretch**2
        return _Share(
            evidence.divergence(posterior, b), posterior.alpha @ (own * given.variance) / 2
        )

    def no_share(self) -> _Share:
        return _Share(*jnp.zeros(2, self.y.dtype))

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: _Share) -> Assessment:
        odds = self._log_odds(self.gram.times(total(b)))[0]
        fit = self._log_likelihood(odds)
        elbo, never = fit - shares.divergence.sum() - shares.uncertainty.sum(), jnp.array(False)
        return Assessment(None, elbo, never, jnp.abs(elbo), jnp.zeros_like(elbo), never)

    def resume(self, V: jax.Array, sigma2: jax.Array) -> tuple[jax.Array, None]:
        return V, None

    def report(self, state: State, posterior: Posterior) -> Noise:
        fitted = self.gram.times(total(posterior.alpha * posterior.given.mean))
        nuisance = self.samples.to_nuisance @ self._log_odds(fitted)[1]
        return Noise(jnp.ones_like(state.elbo), state.effects.V, y_nuisance=nuisance)

    def _log_odds(self, offset: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Fit the intercept and covariates. Return the log odds, and their coordinates."""
        basis, ridge = self.design.basis, jnp.full_like(self.null, _RIDGE / len(self.y))
        coordinates = self._maximise(basis, offset, ridge, self.null)
        return offset + coordinates @ basis, coordinates

    def _log_likelihood(self, odds: jax.Array, baseline: jax.Array | None = None) -> jax.Array:
        """Subtracting the `baseline` sample by sample keeps float32 exact enough."""
        each = jax.nn.log_sigmoid((2 * self.y - 1) * odds)
        less = 0 if baseline is None else jax.nn.log_sigmoid((2 * self.y - 1) * baseline)
        return self.design.counted @ (each - less)

    def _maximise(
        self, columns: jax.Array, offset: jax.Array, ridge: jax.Array, start: jax.Array
    ) -> jax.Array:
        """Return the coefficients of a logistic regression on the rows of `columns`."""
        given = columns, offset, ridge, self.y
        held = jax.lax.stop_gradient(given)

        def damped(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            at, _, steps = state
            step = _newton(at, *held)
            length = jnp.abs(step @ held[0]).max()
            return at + step * divide(jnp.log1p(length), length), length, steps + 1  # always gains

        first: tuple[jax.Array, ...] = start, jnp.ones((), start.dtype), jnp.int32(0)
        at = control.while_loop(
            lambda state: (state[1] > _LAST_STEP) & (state[2] < _MOST_STEPS),
            damped,
            jax.lax.stop_gradient(first),
        )[0]
        at += _newton(at, *given)  # the derivatives come from these steps alone
        return at + _newton(at, *given)


def binomial(design: Design, samples: Samples, y: jax.Array) -> Binomial:
    """Return the likelihood of an outcome whose higher value marks the cases."""
    real = jnp.where(design.counted > 0, y, y[0])
    y = design.counted * (real - real.min()) / jnp.ptp(real)
    level = design.basis @ design.counted * jax.scipy.special.logit(y.sum() / design.counted.sum())
    rough = Binomial(design, samples, y, level)
    return Binomial(design, samples, y, rough._log_odds(0 * y)[1])


def _newton(
    at: jax.Array, columns: jax.Array, offset: jax.Array, ridge: jax.Array, y: jax.Array
) -> jax.Array:
    chance = jax.nn.sigmoid(offset + at @ columns)
    curvature = columns * (chance * (1 - chance)) @ columns.T + jnp.diag(ridge)
    return linalg.invert_small(curvature) @ (columns @ (y - chance) - ridge * at)
