"""The everyday diagnostics of z against LD, for a whole locus."""

from typing import Any

from jaxstats import core
from jaxstats.api.arrays import Data, in_float64, require_number
from jaxstats.api.memory import require_memory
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
    return float(in_float64(core.estimate_s_rss, *_one_trait(z, R, n)[:3], method=method))


@explained_by(core.kriging_rss)
def kriging_rss(
    z: Data, R: Data | LD, n: float | None = None, *, s: float | None = None
) -> core.Kriging:
    """Predict each z from the others, to find those that disagree with R.

    The result's fields are arrays, or Series if the variables have labels.
    """
    if s is not None:
        s = require_number("s", s, lambda x: 0 <= x <= 1, "between 0 and 1")
    *given, names = _one_trait(z, R, n)
    fields = vars(in_float64(core.kriging_rss, *given, s=s))
    if names is not None:
        import pandas as pd

        fields = {
            key: pd.Series(value, names) if value.ndim else value for key, value in fields.items()
        }
    return core.Kriging(**fields | {"s": float(fields["s"])})


def _one_trait(z: Any, R: Any, n: float | None) -> tuple[Any, ...]:
    ld = as_ld(R)
    traits = TraitColumns(ld, "R", "z", z)
    if traits.count > 1:
        raise ValueError(f"z has {traits.count} columns. Pass one trait at a time.")
    require_memory("The eigendecomposition", 5 * 8 * ld.p**2, "Use a smaller region.")
    scores = checked_z(traits.values[0], ld, traits.names)[: ld.p]
    return (
        scores,
        ld.to_numpy(),
        traits.by_trait("n", n, 2)(0),
        traits.names,
    )
