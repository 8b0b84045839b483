"""Predict the z that traits lack, where the signals of all of them lie.

A trait tells of an effect even if it has no signal of its own, as its noise is correlated with the
others'. So the variables that a signal could be on must be about equally well known in every trait,
or their Bayes factors cannot be compared.
"""

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.likelihoods.uneven import Imputation, impute
from jaxstats.core.ld.leads import Chosen, Scores

_MOST_SIGNALS = 16


def impute_traits(
    each: Scores, measured: jax.Array, whitening: jax.Array, errors: jax.Array
) -> Imputation:
    """Impute every trait. All but the LD in `each` have the traits on their first axis."""
    leads, guide = _signals(*jax.lax.stop_gradient((each, measured, whitening)))

    def one(trait: tuple[jax.Array, jax.Array, jax.Array, jax.Array]) -> Imputation:
        z, noise, measured, error = trait

        def of(z: jax.Array) -> tuple[jax.Array, Imputation]:
            found = impute(Scores(z, noise, each.gram), measured, leads, error)
            return found.innovation, found

        # The guide picks the anchors. Their innovations are linear in z, so they are a derivative.
        _, innovation, found = jax.jvp(of, [guide], [z], has_aux=True)
        linear: Imputation = found._replace(innovation=innovation)
        return linear

    imputed: Imputation = jax.lax.map(one, (each.z, each.noise, measured, errors))
    return imputed


def _signals(each: Scores, measured: jax.Array, whitening: jax.Array) -> tuple[Chosen, jax.Array]:
    """Return the joint leads, and the z of one trait that would have all of their strength."""
    (T, p), dtype = each.z.shape, each.z.dtype
    weights, most = measured * jax.lax.rsqrt(1 + each.noise), min(_MOST_SIGNALS, p)
    least = 10 + T + 3 * (2 * T) ** 0.5  # about as far into the tail of χ² as for one trait
    State = tuple[jax.Array, jax.Array, jax.Array]  # the residuals, the guide, whether to go on

    def add(state: State, _: jax.Array) -> tuple[State, tuple[jax.Array, jax.Array]]:
        residual, guide, wanted = state
        chi2 = (weights * residual * (whitening @ (weights * residual))).sum(0)
        j = chi2.argmax().astype(jnp.int32)
        found = wanted & ((chi2[j] > least) | ~guide.any())
        row = found * each.row(j)
        residual -= (measured[:, j] * residual[:, j])[:, None] * row
        return (residual, guide + row * jnp.sqrt(chi2[j]), found), (j, found)

    first = each.z, jnp.zeros(p, dtype), jnp.array(True)
    (_, guide, _), (variables, found) = control.scan(add, first, jnp.arange(most))
    return Chosen(variables, found), guide
