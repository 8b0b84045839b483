"""SuSiE and half-sibling regression in JAX.

The functions here check their input, compute in float64 and return NumPy.
Their twins in `jaxstats.core` are for `jit`, `vmap` and `grad`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxstats import core as core

# Resolved on first use, so that the command line starts without importing JAX.
_HOMES = {
    "api.failures": ["ConvergenceWarning"],
    "api.lasso": ["cv_lasso"],
    "api.prior": ["LearnedPrior", "learn_prior"],
    "api.projection": ["nearest_pd"],
    "api.siblings.half_sibling": ["half_sibling"],
    "api.siblings.fit": ["HalfSiblingFit"],
    "api.siblings.leak": ["LeakError"],
    "api.susie_fit": ["CredibleSet", "SusieFit", "SusieFits"],
    "api.susie_samples": ["susie"],
    "api.susie_summaries": ["estimate_s_rss", "kriging_rss", "susie_rss", "susie_ss"],
    "api.susie_traits": ["FailedTraitWarning"],
    "api.symmetric": ["LD"],
    "core.status": ["Status"],
    "io.genotypes": ["read_genotypes"],
    "io.harmonise": ["harmonise"],
    "io.ld": ["read_ld"],
    "io.sumstats": ["read_sumstats"],
    "pipelines.finemapping.run": ["finemap"],
    "study.engine": ["run_study"],
    "study.model": ["Condition", "Method", "Study"],
    "study.result": ["StudyResult"],
    "study.revisit": ["replay_study", "report_study"],
    "study.scores": ["Median", "Ratio"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = ["core", *_HOME_OF]


def __getattr__(name: str) -> Any:
    if name == "core":
        return importlib.import_module("jaxstats.core")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'jaxstats' has no attribute {name!r}")
    value = getattr(importlib.import_module(f"jaxstats.{_HOME_OF[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
