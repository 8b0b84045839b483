"""The everyday diagnostics of z against LD, for a whole locus."""

from typing import Any, cast

import numpy as np

from jaxstats import core
from jaxstats.api.arrays import Data, in_float64, require_number
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import pad, padded_samples
from jaxstats.api.susie.columns import TraitColumns
from jaxstats.api.susie.ld import LD, as_ld
from jaxstats.api.susie.summaries import checked_z
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ld.diagnostics import SMethod


@explained_by(core.estimate_s_rss)
def estimate_s_rss(
    z: Data, R: Data | LD, n: float | None = None, *, method: SMethod = "null-mle"
) -> float:
    """Estimate the share s of noise in z that R does not explain. 0 is perfect agreement."""
    return float(in_float64(core.estimate_s_rss, *_padded(z, as_ld(R), n)[:3], method=method))


@explained_by(core.kriging_rss)
def kriging_rss(
    z: Data, R: Data | LD, n: float | None = None, *, s: float | None = None
) -> core.Kriging:
    """Predict each z from the others, to find those that disagree with R.

    The result's fields are arrays, or Series if the variables have labels.
    """
    if s is not None:
        s = require_number("s", s, lambda x: 0 <= x <= 1, "between 0 and 1")
    *given, names = _padded(z, ld := as_ld(R), n)
    fields = dict(vars(in_float64(core.kriging_rss, *given, s=s)))
    s = float(fields.pop("s"))
    columns = {key: values[: ld.p] for key, values in fields.items()}
    if names is not None:
        import pandas as pd

        columns = {key: pd.Series(values, names) for key, values in columns.items()}
    return core.Kriging(**columns, s=cast(Any, s))


def _padded(z: Any, ld: LD, n: float | None) -> tuple[Any, ...]:
    """Return the core's arguments, and the names. Padding is variables that are left out."""
    traits = TraitColumns(ld, "R", "z", z)
    if traits.count > 1:
        raise ValueError(f"z has {traits.count} columns. Pass one trait at a time.")
    require_memory("The eigendecomposition", 5 * 8 * ld.p**2, "Use a smaller region.")
    scores = checked_z(traits.values[0], ld, traits.names)[: ld.p]
    size = padded_samples(ld.p, 32)
    R = np.pad(ld.to_numpy(), (0, size - ld.p))
    return pad(scores, size, np.nan), R, traits.by_trait("n", n, 2)(0), traits.names
