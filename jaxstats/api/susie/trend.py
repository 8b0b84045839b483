"""A series as a locus, whose variables are the places where its mean may change."""

import dataclasses
from typing import Any

import numpy as np

from jaxstats.api.arrays import as_array, require_count
from jaxstats.api.labels import labels_of
from jaxstats.api.staging import pad, padded_size
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.options import check_options
from jaxstats.api.susie.samples import checked_outcome
from jaxstats.core.ibss.options import SusieKeywords
from jaxstats.core.ibss.trendfilter import fit_trend, trend_options


@dataclasses.dataclass(frozen=True, eq=False)
class TrendLocus:
    """The arguments of `susie_trendfilter`."""

    y: Any
    order: int = 0

    def stage(self, options: SusieKeywords) -> Staged:
        Y, names = as_array("y", self.y, 1, 2), labels_of(self.y)
        n, series = require_count("The length of y", len(Y), 3), Y.reshape(len(Y), -1).T
        return Staged(
            kernel=fit_trend,
            trait=lambda i: pad(checked_outcome(series[i]), padded_size(n)),
            shared=pad(np.ones(n), padded_size(n)),
            options=trend_options(check_options(options, n, names), self.order),
            p=n,
            names=names,
            traits=len(series) if Y.ndim == 2 else None,
            trait_names=labels_of(self.y, 1),
        )
