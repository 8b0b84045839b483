"""Plan a run of several ancestries or traits, and learn how the traits share their effects."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.core.ibss.joint.patterns import TRAIT_PATTERNS, trait_weights
from jaxstats.pipelines.finemapping.joint_inputs import input_names, plan_each
from jaxstats.pipelines.finemapping.joint_locus import JointFiles
from jaxstats.pipelines.finemapping.loci import Plan
from jaxstats.pipelines.finemapping.options import FinemapOptions
from jaxstats.pipelines.finemapping.overlap import residual_correlation
from jaxstats.pipelines.finemapping.summary_locus import LocusFiles
from jaxstats.runner.progress import Say

_PRIOR_SETS, _STEPS = 10, 200  # the default weights count for so many sets


@dataclasses.dataclass(frozen=True, eq=False)
class JointRun:
    """The plan of each input, and what joins them."""

    plans: Sequence[Plan]
    names: Sequence[str]
    correlation: np.ndarray | None  # None for ancestries

    @classmethod
    def of(cls, inputs: Sequence[FinemapOptions], say: Say) -> "JointRun":
        """Read the inputs."""
        plans, names = plan_each(inputs, say), input_names(inputs)
        if inputs[0].joint == "ancestries":
            return cls(plans, names, None)
        return cls(plans, names, residual_correlation(inputs, names, plans[0].regions, say))

    def plan(self, weights: np.ndarray | None = None) -> Plan:
        """Return the joint plan, with these weights for the traits' patterns."""

        def task(index: int) -> JointFiles:
            parts = [cast(LocusFiles, plan.task(index)) for plan in self.plans]
            return JointFiles(parts, self.names, self.correlation, weights)

        ids = pd.concat(plan.ids for plan in self.plans)
        return self.plans[0]._replace(task=task, ids=ids, joined=self.names)

    def tables(self, weights: np.ndarray) -> dict[str, pa.Table]:
        """Return what a run of traits has learnt, by the name of its file."""
        assert self.correlation is not None
        patterns = [*(f"only {name}" for name in self.names), *TRAIT_PATTERNS]
        default = trait_weights(len(self.names))
        columns: list[Any] = [list(self.names), *self.correlation]
        return {
            "patterns.tsv": pa.table({"pattern": patterns, "weight": weights, "default": default}),
            "residual_correlation.tsv": pa.table(columns, ["trait", *self.names]),
        }


def learn_mixture(posteriors: Sequence[Sequence[float]], traits: int) -> np.ndarray:
    """Estimate the patterns' weights by EM, from each set's posterior under the default ones."""
    weights = default = trait_weights(traits)
    likelihoods = np.reshape(posteriors, (-1, len(default))) / default
    for _ in range(_STEPS):
        counts = weights * (likelihoods.T @ (1 / (likelihoods @ weights))) + _PRIOR_SETS * default
        weights = counts / counts.sum()
    return weights
