"""A SuSiE fit as users see it."""

import dataclasses
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.labels import Labels


@dataclasses.dataclass(frozen=True, eq=False)
class CredibleSet:
    """Variables that hold one effect with probability `coverage`."""

    variables: Array  # 0-based indices, increasing
    names: list[Any] | None  # their labels, if the input had any
    effect: int  # the row of alpha
    coverage: float
    purity: float  # least absolute correlation between members
    mean_purity: float


@dataclasses.dataclass(frozen=True, eq=False)
class SusieFit:
    """The fields of `jaxstats.core.SusieResult` in NumPy, with the sets as a list."""

    pip: Array
    alpha: Array
    mu: Array
    mu2: Array
    lbf_variable: Array
    lbf: Array
    V: Array
    sigma2: float
    coef: Array
    intercept: float
    x_scale: Array
    elbo: float
    niter: int
    converged: bool
    sets: list[CredibleSet]  # purest first
    names: Labels


def to_fit(result: Any, names: Labels) -> SusieFit:
    """Convert a core result that is already in NumPy."""
    found = result.sets
    sets = []
    for effect in np.argsort(-found.purity, kind="stable"):
        if found.valid[effect]:
            variables = np.flatnonzero(found.members[effect])
            labels = None if names is None else list(names[variables])
            numbers = (found.coverage[effect], found.purity[effect], found.mean_purity[effect])
            sets.append(CredibleSet(variables, labels, int(effect), *map(float, numbers)))
    fields: dict[str, Any] = {"sets": sets, "names": names}
    for field in dataclasses.fields(SusieFit):
        if field.name not in fields:
            value = getattr(result, field.name)
            fields[field.name] = value if value.ndim else value.item()
    return SusieFit(**fields)
