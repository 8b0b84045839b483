"""`kind = "regression"`: y = Xb + noise, with fresh correlated Gaussian X in each replicate."""

import functools
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.arrays import Array
from jaxstats.api.projection import nearest_pd
from jaxstats.core import linalg
from jaxstats.core.lasso.cross_validation import cross_validate
from jaxstats.core.lasso.folds import Penalties
from jaxstats.study.kinds.gaussian import Moments, draw_moments, draw_rows, split_into_folds
from jaxstats.study.kinds.linear import LinearData, Products
from jaxstats.study.kinds.selection import SELECTORS
from jaxstats.study.schema import MethodTable, Simulator, inside

_MOST_VARIABLES = 5_000  # each replicate takes p³ operations
_MOST_CELLS = 10**8  # of rows that are really drawn
_ROWS_BRANCH = 2**32 - 1  # of the folds' key
_SINGLE_PRECISION = 1e-6  # the rounding that a file's matrix may carry
_SOURCES = "correlation", "correlation_file", "structure"


class RegressionSample(NamedTuple):
    """One simulated data set."""

    moments: Moments  # of the columns [X, y]
    effects: Any  # (p,) the true ones
    fold_key: jax.Array
    panel: Moments | None  # of other rows of X
    rows: jax.Array | None = None  # (n, p + 1), drawn only if the noise is not Gaussian


class RegressionData(LinearData):
    """The `[data]` table of a variable-selection study on Gaussian rows."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = SELECTORS

    n: int = pydantic.Field(ge=3, le=10**9)
    correlation: list[list[float]] | None = pydantic.Field(None, min_length=1)
    correlation_file: str | None = None
    structure: Literal["ar1", "block", "equicorrelated"] | None = None
    variables: int | None = pydantic.Field(None, ge=1, le=_MOST_VARIABLES)
    rho: float | None = pydantic.Field(None, ge=-1, le=1)
    block_size: pydantic.PositiveInt | None = None
    projection: Literal["nearest_pd", "nearest_correlation"] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""
        return self.n, len(self._declared)

    def products(self, sample: RegressionSample) -> Products:
        """Multiply out the moments."""
        both = sample.moments.root.T @ sample.moments.root
        return Products(both[:-1, :-1], both[:-1, -1], both[-1, -1], self.n)

    def panel_products(self, sample: Any) -> Any:
        """Multiply out the panel's moments."""
        return sample.panel.root.T @ sample.panel.root

    def lasso(self, sample: RegressionSample, nfolds: int, ratio: float | None) -> core.LassoResult:
        """Draw the folds exactly, given the moments that the other methods see."""
        if sample.rows is not None:
            return core.cv_lasso(
                *self.rows(sample), nfolds=nfolds, key=sample.fold_key, lambda_min_ratio=ratio
            )
        folds = split_into_folds(sample.fold_key, sample.moments, self.n, nfolds)
        return cross_validate(folds, Penalties(ratio))

    def rows(self, sample: RegressionSample) -> tuple[jax.Array, jax.Array]:
        """Return an X and y with the very moments that the other methods see."""
        self._require_few_rows()
        key = jax.random.fold_in(sample.fold_key, np.uint32(_ROWS_BRANCH))
        both = draw_rows(key, sample.moments, self.n) if sample.rows is None else sample.rows
        return both[:, :-1], both[:, -1]

    def _require_few_rows(self) -> None:
        if self.n * self.shape[1] > _MOST_CELLS:
            raise ValueError(f"n: to draw the rows, n × variables must be at most {_MOST_CELLS:,}.")

    def build(self) -> Simulator:
        """Return the simulator, and how far any projection moved the matrix."""
        covariance, facts = self._declared, {}
        if self.projection:
            covariance = nearest_pd(covariance, corr=self.projection == "nearest_correlation")
            facts["projection_max_change"] = float(np.abs(covariance - self._declared).max())
        values, vectors = np.linalg.eigh(covariance)
        if values[0] < -1e-10 * values[-1]:
            raise ValueError(
                f"{self._source}: the matrix is indefinite (least eigenvalue {values[0]:.3g}), so "
                'no data can have it. Correct it, or declare projection = "nearest_pd" beside it.'
            )
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        draw_effects, noise_sd = self.effect_sampler(covariance)
        if self.noise_df:
            self._require_few_rows()

        def simulate(key: jax.Array) -> RegressionSample:
            rows_key, fold_key = jax.random.split(key)
            effects = draw_effects(jax.random.fold_in(key, 2))
            block: Any = np.block if self.effects else jnp.block
            factor = block([[root, root @ effects[:, None]], [0 * effects, noise_sd]])
            panel = None
            if self.panel:
                panel = draw_moments(jax.random.fold_in(key, 3), self.panel, root)
            if not self.noise_df:
                moments = draw_moments(rows_key, self.n, factor)
                return RegressionSample(moments, effects, fold_key, panel)
            x_key, noise_key = jax.random.split(rows_key)
            white = jax.random.normal(x_key, (self.n, len(root))), self.noise(noise_key, self.n)
            rows = jnp.column_stack(white) @ factor
            moments = Moments(rows.mean(0), linalg.qr(rows - rows.mean(0))[1])
            return RegressionSample(moments, effects, fold_key, panel, rows)

        return Simulator(simulate, facts, covariance, self.rows)

    @property
    def _source(self) -> str:
        given = [key for key in _SOURCES if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(f"correlation: declare exactly one of {', '.join(_SOURCES)}.")
        return given[0]

    @functools.cached_property
    def _declared(self) -> Array:
        source = self._source
        needed = {"rho": bool(self.structure), "block_size": self.structure == "block"}
        needed["variables"] = bool(self.structure and (self.variables or not self.effects))
        for key, wanted in needed.items():
            if wanted != (getattr(self, key) is not None):
                fault = "is required with" if wanted else "has no meaning with"
                raise ValueError(f"{key}: {fault} {self.structure or source}.")
        with inside(f"{source}: "):
            if self.structure:
                return self._structured()
            if self.correlation_file is None:
                return _checked(self.correlation, 1e-8)
            from jaxstats.io.matrices import read_matrix

            return _checked(read_matrix(Path(self.correlation_file)), _SINGLE_PRECISION)

    def _structured(self) -> Array:
        index = np.arange(self.variables or len(self.effects or ()))
        lag, rho = np.abs(index[:, None] - index), self.rho or 0.0
        if self.structure == "ar1":
            return np.asarray(rho**lag)
        block = index // (self.block_size or len(index))
        return np.where(lag == 0, 1.0, rho * (block[:, None] == block))


def _checked(rows: Any, tolerance: float) -> Array:
    if lengths := {len(row) for row in rows} - {len(rows)}:
        raise ValueError(f"must be square, but it has {len(rows)} rows and one of {min(lengths)}.")
    if len(rows) > _MOST_VARIABLES:
        raise ValueError(f"at most {_MOST_VARIABLES:,} variables. For more, use a fixed design.")
    matrix = np.array(rows)
    for faulty, rule in (
        (~np.isfinite(matrix), "have no missing values"),
        (np.abs(matrix - matrix.T) > tolerance, "be symmetric"),
        (np.diag(np.abs(matrix.diagonal() - 1) > tolerance), "have a diagonal of 1"),
        (np.abs(matrix) > 1 + tolerance, "lie between -1 and 1"),
    ):
        if faulty.any():
            row, column = np.argwhere(faulty)[0] + 1
            raise ValueError(f"must {rule}. Check row {row}, column {column}.")
    return np.asarray((matrix + matrix.T) / 2)
