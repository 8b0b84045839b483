"""`kind = "fixed_design"`: y = Xb + noise, with the same X in every replicate."""

import functools
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.api.arrays import Array
from jaxstats.api.memory import require_memory
from jaxstats.runner.products import cross_products
from jaxstats.study.kinds.haplotypes import genotypes
from jaxstats.study.kinds.linear import MOST_VARIABLES, LinearData, Products
from jaxstats.study.kinds.selection import SELECTORS
from jaxstats.study.schema import MethodTable, Simulator, inside


class DesignSample(NamedTuple):
    """One simulated outcome."""

    y: jax.Array  # (n,)
    effects: Any  # (p,) the true ones
    fold_key: jax.Array


class _Design(NamedTuple):
    X: Array  # centred
    XtX: Array
    covariance: Array
    panel_XtX: Array | None


class FixedDesign(LinearData):
    """The `[data]` table of a variable-selection study on given or simulated genotypes."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = SELECTORS

    design_file: str | None = None
    n: int | None = pydantic.Field(None, ge=3)
    variables: int | None = pydantic.Field(None, ge=1, le=MOST_VARIABLES)
    design_seed: pydantic.NonNegativeInt = 1

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""
        return len(self._design.X), len(self._design.XtX)

    def products(self, sample: DesignSample) -> Products:
        """Only X'y and y'y change between replicates."""
        y = sample.y - sample.y.mean()
        return Products(self._design.XtX, y @ self._design.X, y @ y, len(y))

    def panel_products(self, sample: DesignSample) -> Any:
        """The panel is fixed too."""
        return self._design.panel_XtX

    def lasso(self, sample: DesignSample, nfolds: int) -> core.LassoResult:
        """Deal the rows afresh in each replicate."""
        return core.cv_lasso(self._design.X, sample.y, nfolds=nfolds, key=sample.fold_key)

    def build(self) -> Simulator:
        """Return the simulator."""
        X, _, covariance, _ = self._design
        draw_effects, noise_sd = self.effect_sampler(covariance)

        def simulate(key: jax.Array) -> DesignSample:
            effect_key, noise_key, fold_key = jax.random.split(key, 3)
            effects = draw_effects(effect_key)
            signal = X @ effects if self.effects else _sparse_product(X, effects, self.causal or 0)
            y = signal + noise_sd * jax.random.normal(noise_key, (len(X),))
            return DesignSample(y, effects, fold_key)

        return Simulator(simulate, {}, covariance)

    @functools.cached_property
    def _design(self) -> _Design:
        simulated = {self.n is not None, self.variables is not None}
        if simulated != {self.design_file is None}:
            raise ValueError("design_file: declare either that, or n and variables to simulate.")
        path = Path(self.design_file) if self.design_file else None
        version = path and (path.stat().st_mtime_ns, path.stat().st_size)
        return _prepare(path, version, self.n, self.variables, self.panel or 0, self.design_seed)


def _sparse_product(X: Array, effects: jax.Array, count: int) -> jax.Array:
    places = jax.lax.top_k(jnp.abs(effects), count)[1]
    return jnp.asarray(X)[:, places] @ effects[places]


@functools.lru_cache(maxsize=2)  # the conditions of a grid share one design
def _prepare(path: Path | None, _version: Any, n: int, p: int, panel: int, seed: int) -> _Design:
    rng = np.random.default_rng(seed)
    if path is None:
        _require_size(n + panel, p)
        rows = genotypes(rng, n + panel, p).astype(np.float64)
    else:
        with inside("design_file: "):
            rows = _read_design(path)
    if len(rows) - panel < 3:
        raise ValueError(f"panel: the design has {len(rows)} rows, and 3 must be left to fit.")
    held_out = rng.permutation(len(rows)) < panel
    X = _centred(rows[~held_out])
    XtX = cross_products(X)
    if not XtX.any():
        raise ValueError("design_file: no column varies. Check the file.")
    reference = cross_products(_centred(rows[held_out])) if panel else None
    return _Design(X, XtX, XtX / (len(X) - 1), reference)


def _read_design(path: Path) -> Array:
    """Missing calls take their variant's mean."""
    from jaxstats.io.genotypes import open_genotypes
    from jaxstats.io.matrices import read_matrix

    if path.name.lower().endswith((".bed", ".pgen", ".vcf", ".vcf.gz", ".bcf")):
        file = open_genotypes(path)
        variants = file.variants(None)
        _require_size(file.sample_count, len(variants))
        return file.read(variants).counts.T.astype(np.float64)
    rows = read_matrix(path)
    _require_size(*rows.shape)
    if np.isinf(rows).any():
        raise ValueError(f"{path} has infinite values. Replace them.")
    return np.ma.masked_invalid(rows).anom(0).filled(0) if np.isnan(rows).any() else rows


def _require_size(n: int, p: int) -> None:
    if p > MOST_VARIABLES:
        raise ValueError(f"{p:,} variables, where {MOST_VARIABLES:,} are the most. Use a region.")
    require_memory(f"A design of {n:,} × {p:,}", 8 * p * (4 * n + 5 * p), "Use a smaller one.")


def _centred(rows: Array) -> Array:
    shifted = rows - rows[0]  # so that a constant column is exactly 0
    return np.asarray(shifted - shifted.mean(0))
