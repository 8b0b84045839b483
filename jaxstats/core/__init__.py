"""The models as pure JAX functions, for `jit`, `vmap` and `grad`.

Shapes are fixed, dtype follows the inputs, and failure is a `Status` in the result.
"""

from jaxstats.core.colocalisation import ColocResult, coloc, log_abf
from jaxstats.core.enrichment import Enrichment, learn_prior
from jaxstats.core.ibss.joint.models import susie_ancestries, susie_traits
from jaxstats.core.ibss.joint.result import JointResult
from jaxstats.core.ibss.models import susie, susie_rss, susie_ss
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.result import SusieResult
from jaxstats.core.ibss.sets import CredibleSets
from jaxstats.core.ibss.trendfilter import susie_trendfilter
from jaxstats.core.lasso.cross_validation import LassoResult, cv_lasso
from jaxstats.core.ld.diagnostics import Kriging, estimate_s_rss, kriging_rss
from jaxstats.core.projection import Projection, nearest_pd
from jaxstats.core.siblings import HalfSiblingResult, half_sibling
from jaxstats.core.status import Status

__all__ = [
    "ColocResult",
    "CredibleSets",
    "Enrichment",
    "HalfSiblingResult",
    "JointResult",
    "Kriging",
    "LassoResult",
    "Projection",
    "Status",
    "SusieOptions",
    "SusieResult",
    "coloc",
    "cv_lasso",
    "estimate_s_rss",
    "half_sibling",
    "kriging_rss",
    "learn_prior",
    "log_abf",
    "nearest_pd",
    "susie",
    "susie_ancestries",
    "susie_rss",
    "susie_ss",
    "susie_traits",
    "susie_trendfilter",
]
