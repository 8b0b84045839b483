"""`kind = "regression"`: y = Xb + noise, with correlated Gaussian X."""

from collections.abc import Callable
from typing import ClassVar, Literal

import jax
import numpy as np
import pydantic

from jaxstats.api.arrays import Array
from jaxstats.api.projection import nearest_pd
from jaxstats.study.kinds.gaussian import draw_moments
from jaxstats.study.kinds.selection import LassoMethod, RegressionSample, SusieMethod
from jaxstats.study.schema import DataTable, MethodTable


class RegressionData(DataTable):
    """The `[data]` table of a variable-selection study."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = {"susie": SusieMethod, "lasso": LassoMethod}

    n: int = pydantic.Field(ge=3, le=10**9)
    effects: list[float] = pydantic.Field(min_length=1)
    noise_sd: pydantic.PositiveFloat
    correlation: list[list[float]]
    projection: Literal["nearest_pd", "nearest_correlation"] | None = None

    def build(self) -> tuple[Callable[[jax.Array], RegressionSample], dict[str, float]]:
        """Return the simulator, and how far any projection moved the matrix."""
        declared = covariance = self._matrix()
        facts = {}
        if self.projection:
            covariance = nearest_pd(declared, corr=self.projection == "nearest_correlation")
            facts["projection_max_change"] = float(np.abs(covariance - declared).max())
        values, vectors = np.linalg.eigh(covariance)
        if values[0] < -1e-10 * values[-1]:
            raise ValueError(
                f"correlation: the matrix is indefinite (least eigenvalue {values[0]:.3g}), so no "
                'data can have it. Correct it, or declare projection = "nearest_pd" beside it.'
            )
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        effects = np.array(self.effects)
        factor = np.block([[root, root @ effects[:, None]], [0 * effects, self.noise_sd]])

        def simulate(key: jax.Array) -> RegressionSample:
            rows_key, fold_key = jax.random.split(key)
            return RegressionSample(draw_moments(rows_key, self.n, factor), effects, fold_key)

        return simulate, facts

    def _matrix(self) -> Array:
        p = len(self.effects)
        if {len(self.correlation), *map(len, self.correlation)} != {p}:
            raise ValueError(f"correlation: must be {p} rows of {p}, as there are {p} effects.")
        matrix = np.array(self.correlation)
        for faulty, rule in (
            (np.abs(matrix - matrix.T) > 1e-8, "be symmetric"),
            (np.diag(np.abs(matrix.diagonal() - 1) > 1e-8), "have a diagonal of 1"),
            (np.abs(matrix) > 1 + 1e-8, "lie between -1 and 1"),
        ):
            if faulty.any():
                row, column = np.argwhere(faulty)[0] + 1
                raise ValueError(f"correlation: must {rule}. Check row {row}, column {column}.")
        return matrix
