"""A joint fit of several ancestries or traits, as users see it."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.labels import listing
from jaxstats.api.susie.fit import SusieFit, allowances
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.joint.result import SharingFields

if TYPE_CHECKING:
    import pandas as pd

_SURE = 0.05  # the lfsr below which a set is said to act


@explained_by(SharingFields, SusieFit)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class JointFit(SusieFit, SharingFields[Array]):
    """A `SusieFit` of K ancestries or traits.

    `mu`, `mu2`, `coef`, `posterior_sd`, `x_scale`, `sigma2`, `panel_size`, `n_min` and `n_max`
    have them on one more axis, the last.

    Args:
        columns: Their labels, or else their numbers from 0.
    """

    columns: Sequence[Any] = ()

    @property
    def lfsr(self) -> Array:
        """For each effect and column, the chance that the size is 0 or has the other sign."""
        return self.effect_lfsr

    def sharing(self) -> "pd.DataFrame":
        """Return a row for each credible set and each ancestry or trait: its effect there.

        The set `acts` where the lfsr is below 0.05 and its variables were likely observed.
        """
        import pandas as pd

        effects, K = np.array([found.effect for found in self.sets], int), len(self.columns)
        table = {
            "set": np.repeat(np.arange(len(effects)), K),
            "column": list(self.columns) * len(effects),
            "acts": self._acts()[effects].ravel(),
        }
        for name in ("mean", "sd", "lfsr", "probability", "observed"):
            table[name] = getattr(self, f"effect_{name}")[effects].ravel()
        return pd.DataFrame(table)

    def sample(self, draws: int, seed: int | np.random.Generator = 0) -> NoReturn:
        """Refuse: a joint fit does not keep the covariances of an effect's sizes.

        Args:
            draws: Unused.
            seed: Unused.
        """
        raise ValueError("A joint fit cannot be sampled. Use alpha, mu and mu2, or sharing().")

    def _acts(self) -> Array:
        return np.asarray((self.effect_lfsr < _SURE) & (self.effect_observed > 0.5))

    def _estimates(self) -> dict[str, Array]:
        each = {"coef": self.coef, "sd": self.posterior_sd, "lfsr": self.variable_lfsr}
        return {
            f"{name}_{column}": values[:, k]
            for k, column in enumerate(self.columns)
            for name, values in each.items()
        }

    def _details(self, found: Any) -> list[str]:
        sizes = self.effect_mean[found.effect]
        acting = [
            f"{self.columns[k]} ({sizes[k]:+.2g})"
            for k in np.flatnonzero(self._acts()[found.effect]).tolist()
        ]
        return [f"    acts in {listing(acting) or 'none for certain'}"]

    def _allowances(self) -> list[str]:
        assumed: Any = self.panel_size, self.n_min, self.n_max
        return [
            f"  for {column}, allows for {what}"
            for column, *own in zip(self.columns, *assumed, strict=True)
            for what in allowances(*own)
        ]


def joint_fit(fit: SusieFit, result: Any, columns: Sequence[Any]) -> JointFit:
    """Add what a joint kernel returns beside the usual fields."""
    added = {f.name: getattr(result, f.name).copy() for f in dataclasses.fields(SharingFields)}
    added["variable_lfsr"] = added["variable_lfsr"][: len(fit.pip)]
    added["variable_lfsr"][fit.excluded] = np.nan
    return JointFit(**vars(fit), **added, columns=columns)
