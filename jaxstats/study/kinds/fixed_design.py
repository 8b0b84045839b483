"""`kind = "fixed_design"`: y = Xb + noise, with the same X, or one of a few, in every replicate."""

import functools
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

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
    design: jax.Array | None = None  # which one, from 0, if there are several


class _Design(NamedTuple):
    X: Array  # centred
    XtX: Array
    covariance: Array
    panel_XtX: Array | None


class FixedDesign(LinearData):
    """The `[data]` table of a variable-selection study on given or simulated genotypes."""

    METHODS: ClassVar[dict[str, type[MethodTable]]] = SELECTORS

    design_file: str | Annotated[list[str], pydantic.Field(min_length=1)] | None = None
    n: int | None = pydantic.Field(None, ge=3)
    variables: int | None = pydantic.Field(None, ge=1, le=MOST_VARIABLES)
    design_seed: pydantic.NonNegativeInt = 1
    designs: int = pydantic.Field(1, ge=1, le=1000)  # to simulate

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""
        n, p = self._design.X.shape[-2:]
        return n, p

    def products(self, sample: DesignSample) -> Products:
        """Only X'y and y'y change between replicates."""
        X, y = self.rows(sample)
        y = y - y.mean()
        return Products(_pick(self._design.XtX, sample.design), y @ X, y @ y, len(y))

    def panel_products(self, sample: DesignSample) -> Any:
        """The panel is fixed too."""
        return _pick(self._design.panel_XtX, sample.design)

    def rows(self, sample: DesignSample) -> tuple[Any, jax.Array]:
        """Return the centred X, and y."""
        return _pick(self._design.X, sample.design), sample.y

    def lasso(self, sample: DesignSample, nfolds: int, ratio: float | None) -> core.LassoResult:
        """Deal the rows afresh in each replicate."""
        return core.cv_lasso(
            *self.rows(sample), nfolds=nfolds, key=sample.fold_key, lambda_min_ratio=ratio
        )

    def build(self) -> Simulator:
        """Return the simulator."""
        designs, _, covariance, _ = self._design
        draw_effects, noise_sd = self.effect_sampler(covariance)
        several = designs.ndim == 3

        def simulate(key: jax.Array) -> DesignSample:
            effect_key, noise_key, fold_key = jax.random.split(key, 3)
            design = None
            if several:
                design = jax.random.randint(jax.random.fold_in(key, 3), (), 0, len(designs))
            X, effects = _pick(designs, design), draw_effects(effect_key, *[design] * several)
            signal = X @ effects if self.effects else _sparse_product(X, effects, self.causal or 0)
            y = signal + noise_sd * self.noise(noise_key, len(X))
            return DesignSample(y, effects, fold_key, design)

        return Simulator(simulate, {}, covariance[0] if several else covariance, self.rows)

    @functools.cached_property
    def _design(self) -> _Design:
        simulated = {self.n is not None, self.variables is not None}
        if simulated != {self.design_file is None}:
            raise ValueError("design_file: declare either that, or n and variables to simulate.")
        if self.design_file and self.designs > 1:
            raise ValueError("designs: counts simulated ones. List several files in design_file.")
        files = [self.design_file] if isinstance(self.design_file, str) else self.design_file or []
        stats = {Path(file): Path(file).stat() for file in files}
        read = [(path, (s.st_mtime_ns, s.st_size), self.design_seed) for path, s in stats.items()]
        drawn = [(None, None, self.design_seed + more) for more in range(self.designs)]
        return _prepare_all(tuple(read or drawn), self.n, self.variables, self.panel or 0)


def _pick(values: Any, design: jax.Array | None) -> Any:
    return values if design is None else jnp.asarray(values)[design]


def _sparse_product(X: Array, effects: jax.Array, count: int) -> jax.Array:
    places = jax.lax.top_k(jnp.abs(effects), count)[1]
    return jnp.asarray(X)[:, places] @ effects[places]


@functools.lru_cache(maxsize=4)  # the conditions of a grid share their designs
def _prepare_all(sources: tuple[Any, ...], n: int, p: int, panel: int) -> _Design:
    """Stack the designs, if there are several. A source is a path, its version and a seed."""
    found: list[_Design] = []
    for path, _, seed in sources:
        found.append(_prepare(path, n, p, panel, seed))
        if found[-1].X.shape != (shape := found[0].X.shape):
            raise ValueError(
                f"design_file: {path.name} differs in shape from the first, {shape}. Cut them to "
                "one shape, or list them in [grid] to make each a condition."
            )
        if len(found) == 1 < len(sources):
            needed = 24 * len(sources) * shape[1] * (shape[0] + 3 * shape[1])
            require_memory(f"A study of {len(sources):,} designs", needed, "Use fewer.")
    stacked: _Design = found[0] if len(found) == 1 else jax.tree.map(lambda *x: np.stack(x), *found)
    return stacked


def _prepare(path: Path | None, n: int, p: int, panel: int, seed: int) -> _Design:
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
