"""What the loop asks of a model. A new model implements these, and changes no line of the loop.

An effect's mean b has the variables on its last axis. V is its prior variance, always in the
squared units of b, and 0 for a null effect.
"""

from typing import Any, NamedTuple, Protocol, Self

import jax


class Operator(Protocol):
    """The linear map by which an effect shows in the others' evidence: usually G = X'X."""

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b. `sparse` says that most of b is 0."""


class Variables(Protocol):
    """What the purity of a set is measured on."""

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return the correlations between two lists of variables."""


class Places(NamedTuple):
    """Where an effect may lie. The weights and the null weight sum to 1."""

    weights: jax.Array  # (p,)
    null: jax.Array  # () the chance that it lies on no variable
    varies: jax.Array  # (p,) False for a column of zeros, which carries no evidence


class Conditional(NamedTuple):
    """An effect, given that it lies on each variable in turn.

    The Bayes factor is factor × exp(exponent), which needs no logarithm for each variable.
    """

    factor: jax.Array
    exponent: jax.Array  # (p,)
    mean: jax.Array
    variance: jax.Array
    square: jax.Array  # the second moment that estimates V


class Posterior(NamedTuple):
    """One effect."""

    alpha: jax.Array  # (p,) probability that each variable is the effect
    null_alpha: jax.Array  # () probability that none is
    lbf: jax.Array  # () log Bayes factor of the whole effect
    given: Conditional


class Evidence(Protocol):
    """What the data say of one effect, given the others: a pytree, which fixes its posterior."""

    @property
    def score(self) -> jax.Array:
        """The slope of the log likelihood in each variable's coefficient, at 0."""

    @property
    def precision(self) -> jax.Array:
        """Its curvature: shape () where all the variables that vary share it."""

    def under_normal(self, V: jax.Array) -> Conditional:
        """Integrate the effect over N(0, V)."""

    def units(self) -> Self:
        """Return the natural size of each entry."""


class Assessment(NamedTuple):
    """A likelihood's view of a whole sweep."""

    parameters: Any  # its own, for the next sweep
    elbo: jax.Array
    elbo_rose: jax.Array  # whether the updates maximise it, so that its change shows convergence
    size: jax.Array  # of the terms in the ELBO, which says how much of it is rounding
    gain: jax.Array  # about what the new parameters will add to it
    diverged: jax.Array


class Likelihood(Protocol):
    """The data and their noise. Its parameters are a pytree, or None if nothing is estimated."""

    @property
    def gram(self) -> Operator:
        """G."""

    @property
    def gram_moves(self) -> bool:
        """Whether `gram` depends on the parameters."""

    @property
    def watches_alpha(self) -> bool:
        """Whether convergence must be judged on the probabilities themselves."""

    @property
    def elbo_is_stationary(self) -> bool:
        """Whether the fit maximises the ELBO, whose gradient then needs no linear solve."""

    def start(self) -> Any:
        """Return the parameters for the first sweep."""

    def given(self, parameters: Any) -> Self:
        """Return the likelihood for one sweep. The methods below are called on that."""

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> Evidence:
        """Return an effect's evidence, given the others' summed mean and G times it."""

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> Any:
        """Return what `assess` needs of an effect with mean b: a pytree."""

    def no_share(self) -> Any:
        """Return that of a null effect: zeros."""

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: Any) -> Assessment:
        """Judge all effects, which the first axis of each argument runs over."""


class EffectPrior(Protocol):
    """The distribution of an effect's size, and how it is learnt."""

    @property
    def prunes(self) -> bool:
        """Whether an effect can become null."""

    def start(self) -> jax.Array:
        """Return V for the first sweep."""

    def before(self, evidence: Any, places: Places, V: jax.Array) -> jax.Array:
        """Return the V that an effect is fitted with."""

    def conditional(self, evidence: Any, V: jax.Array) -> Conditional:
        """Return the Bayes factors and moments."""

    def keeps(self, V: jax.Array, lbf: jax.Array) -> jax.Array:
        """Say whether an effect with this log Bayes factor stays in the model."""

    def after(self, evidence: Any, places: Places, V: jax.Array, posterior: Posterior) -> jax.Array:
        """Return V for the next sweep."""

    def smooth(self) -> Self:
        """Return a prior with the same fixed points, whose updates can be differentiated."""


class Model(NamedTuple):
    """All that the loop knows."""

    likelihood: Likelihood
    prior: EffectPrior
    places: Places
