"""A panel's genotypes, staged in the narrowest type that holds them, to stand for its LD."""

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.scope import everyday
from jaxstats.api.staging import each_stripe, padded_samples
from jaxstats.api.susie.design import stage_design
from jaxstats.core.ibss.matrices import Factored, measure_rows


def stage_genotypes(G: Array) -> tuple[Factored, Array]:
    """Return the correlations of the columns, and which of those vary."""
    n, p = G.shape
    if n <= 2:
        raise ValueError(f"G needs more than 2 samples in its rows, but its shape is {G.shape}.")
    variables, _ = stage_design("G", narrowed(_imputed(G)), padded_samples(n), True, 0)
    with everyday():
        level, inverse_norm = measure_rows(variables, np.float64(n))
    if not (usable := np.asarray(inverse_norm)[:p] > 0).any():
        raise ValueError("No column of G varies. Pass the samples in rows and variants in columns.")
    return Factored(variables, level, inverse_norm), usable


def _imputed(G: Array) -> Array:
    """Replace each missing call with its variant's mean."""
    if G.dtype.kind != "f" or not np.isnan(G.min()):
        return G
    missing = np.isnan(G)
    sums, called = G.sum(0, np.float64, where=~missing), len(G) - missing.sum(0)
    return np.where(missing, (sums / np.maximum(called, 1)).astype(G.dtype), G)


def narrowed(G: Array) -> Array:
    """Return int8 for counts, whose products then cannot overflow, and floats for all else."""
    if G.min() >= -2 and G.max() <= 2 and _is_whole(G):
        return G.astype(np.int8, copy=False)
    return G.astype(np.result_type(G, np.float32), copy=False)


def _is_whole(G: Array) -> bool:
    rows = G if G.flags.c_contiguous else G.T
    if G.dtype.kind != "f":
        return True
    return all(each_stripe(lambda some: (np.rint(rows[some]) == rows[some]).all(), *rows.shape))
