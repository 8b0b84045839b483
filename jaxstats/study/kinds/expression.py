"""`kind = "expression"`: genes with cis effects and hidden factors, to clean and fine-map."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.core import linalg
from jaxstats.core.numerics import center
from jaxstats.study.kinds.selection import checked_options
from jaxstats.study.kinds.selection_scores import pooled_set_scores
from jaxstats.study.schema import DataTable, MethodTable, Simulator
from jaxstats.study.scores import Ratio

_MOST_CELLS = 10**8
_FIVE_PER_CENT = 1.96


class ExpressionSample(NamedTuple):
    """One simulated data set."""

    Y: jax.Array  # (samples, genes)
    X: jax.Array  # (genes, samples, variables)
    effects: jax.Array  # (genes, variables)


class _Fits(NamedTuple):
    sets: core.CredibleSets
    slope: jax.Array  # (genes, variables) of each variant alone
    t: jax.Array
    status: jax.Array


class CleanedMethod(MethodTable):
    """`model = "susie"`, on every gene."""

    denoise: Literal["none", "pca", "half_sibling"] = "none"
    components: pydantic.PositiveInt | None = None  # default: the true number of factors
    options: dict[str, Any] = {}

    def check(self, data: Any) -> None:
        """Check the options."""
        checked_options(self.options, data.variables)
        if self.components and self.denoise != "pca":
            raise ValueError('components: belongs to denoise = "pca".')
        if (self.components or data.factors) > min(data.samples - 4, data.genes):
            raise ValueError("components: too many for the samples and genes.")

    def fit(self, data: Any, sample: ExpressionSample) -> _Fits:
        """Principal components become covariates, as in an eQTL study."""
        Y, status = center(sample.Y)[0], jnp.int32(0)
        basis = jnp.zeros((data.samples, 0), Y.dtype)
        if self.denoise == "half_sibling":
            groups = np.arange(data.genes) * data.chromosomes // data.genes
            cleaned = core.half_sibling(Y, groups=groups)
            Y, status = cleaned.signal, cleaned.status
        elif self.denoise == "pca":
            scaled = Y / Y.std(0)
            basis = linalg.eigh(scaled @ scaled.T)[1][:, -(self.components or data.factors) :]
        n, options = data.samples - basis.shape[1], checked_options(self.options, data.variables)

        def one_gene(gene: tuple[jax.Array, jax.Array]) -> _Fits:
            both = center(jnp.column_stack(gene))[0]
            explained = basis.T @ both
            products = both.T @ both - explained.T @ explained
            XtX, Xty, yty = products[:-1, :-1], products[:-1, -1], products[-1, -1]
            fit, slope = core.susie_ss(XtX, Xty, yty, n, **options), Xty / jnp.diag(XtX)
            t = slope * jnp.sqrt(jnp.diag(XtX) * (n - 2) / (yty - slope * Xty))
            return _Fits(fit.sets, slope, t, fit.status)

        fits: _Fits = jax.lax.map(one_gene, (sample.X, Y.T))
        return fits._replace(status=jnp.maximum(fits.status.max(), status))

    def score(self, data: Any, sample: ExpressionSample, result: _Fits) -> dict[str, Any]:
        """Pool the genes."""
        truth = sample.effects != 0
        null = ~truth.any(1)
        significant = jnp.abs(result.t) > _FIVE_PER_CENT
        return {
            **pooled_set_scores(result.sets, truth),
            "effect kept": Ratio((result.slope * sample.effects).sum(), (sample.effects**2).sum()),
            "null tests with |t| > 1.96": Ratio(significant.mean(1) @ null, null.sum()),
            "null genes with a set": Ratio((result.sets.valid.any(1) & null).sum(), null.sum()),
        }


class ExpressionData(DataTable):
    """The `[data]` table of an eQTL study. Each gene's own noise has variance 1."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {"susie": CleanedMethod}

    samples: int = pydantic.Field(ge=10)
    genes: int = pydantic.Field(ge=2)
    chromosomes: int = pydantic.Field(22, ge=2)
    factors: pydantic.PositiveInt
    factor_variance: pydantic.NonNegativeFloat  # that all of them add to a gene, on average
    variables: int = pydantic.Field(ge=1, le=1000)  # near each gene
    rho: float = pydantic.Field(gt=-1, lt=1)  # between neighbours
    causal_genes: float = pydantic.Field(ge=0, le=1)  # the share that have an effect
    effect_sd: pydantic.PositiveFloat

    def build(self) -> Simulator:
        """Return the simulator."""
        if self.genes * self.samples * self.variables > _MOST_CELLS:
            raise ValueError(f"genes: genes × samples × variables must be at most {_MOST_CELLS:,}.")
        index = np.arange(self.variables)
        correlation = self.rho ** np.abs(index[:, None] - index)
        root = np.linalg.cholesky(correlation).T

        def simulate(key: jax.Array) -> ExpressionSample:
            keys = iter(jax.random.split(key, 7))

            def normal(*shape: int) -> jax.Array:
                return jax.random.normal(next(keys), shape)

            X = normal(self.genes, self.samples, self.variables) @ root
            place = jax.random.randint(next(keys), (self.genes, 1), 0, self.variables)
            causal = jax.random.bernoulli(next(keys), self.causal_genes, (self.genes, 1))
            effects = (causal & (place == index)) * self.effect_sd * normal(self.genes, 1)
            hidden = normal(self.samples, self.factors) @ normal(self.factors, self.genes)
            hidden *= (self.factor_variance / self.factors) ** 0.5
            cis = jnp.einsum("gsv,gv->sg", X, effects)
            return ExpressionSample(cis + hidden + normal(self.samples, self.genes), X, effects)

        return Simulator(simulate, {}, correlation)
