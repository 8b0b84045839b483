"""A locus of sufficient statistics."""

import dataclasses
from typing import Any

import numpy as np

from jaxstats.api.arrays import require_finite
from jaxstats.api.staging import pad
from jaxstats.api.susie.columns import TraitColumns
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.matrix import SymmetricMatrix
from jaxstats.api.susie.options import check_options
from jaxstats.core.ibss.kernels import CrossProducts, OutcomeProducts, fit_products
from jaxstats.core.ibss.options import SusieKeywords, parse_options


@dataclasses.dataclass(frozen=True, eq=False)
class ProductsLocus:
    """The arguments of `susie_ss`."""

    XtX: Any
    Xty: Any
    yty: Any
    n: Any
    X_colmeans: Any = None
    y_mean: Any = None

    def stage(self, options: SusieKeywords) -> Staged:
        gram = SymmetricMatrix("XtX", self.XtX)
        traits, size, x_mean = TraitColumns(gram, "XtX", "Xty", self.Xty), gram.size, None
        yty, n = traits.by_trait("yty", self.yty, 0), traits.by_trait("n", self.n, 2)
        y_mean = traits.by_trait("y_mean", self.y_mean)
        if self.X_colmeans is not None:
            x_mean = pad(traits.by_variable("X_colmeans", self.X_colmeans)[0], size)
            require_finite("X_colmeans", x_mean)
        chosen = parse_options(check_options(options, gram.p, traits.names))
        present = pad(gram.usable, size)
        spectrum = gram.spectrum(present) if chosen.infinitesimal else None

        def trait(i: int) -> OutcomeProducts:
            xty = np.where(gram.usable, traits.values[i], 0)
            require_finite("Xty", xty)
            return OutcomeProducts(pad(xty, size), yty(i), n(i), y_mean(i))

        shared = CrossProducts(gram.matrix, x_mean, present, spectrum)
        return traits.staged(fit_products, trait, shared, chosen)
