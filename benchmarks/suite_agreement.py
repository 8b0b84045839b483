"""How often default fits of fresh traits agree with susieR's."""

from collections.abc import Iterator

import numpy as np

import jaxstats
from benchmarks import loci
from benchmarks.harness import Row, in_r, warm

_FITS = """
library(susieR)
time <- seconds(fits <- apply(Y, 2, function(y) {
  fit <- susie(X, y, tol = 1e-4)
  c(susie_get_objective(fit), fit$pip)
}))
answer(time, fits)
"""


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2028)
    X = loci.genotypes(rng, 574, 1000).astype(float)
    Y = np.hstack([loci.outcomes(rng, X, 40, effects, z=6) for effects in range(1, 6)])
    answer = in_r(_FITS, X=X, Y=Y)
    theirs, ours = answer[1:].reshape(200, -1), jaxstats.susie(X, Y)
    close = np.abs(ours.pip - theirs[:, 1:]).max(1) < 2e-3
    gain = np.array([fit.elbo for fit in ours]) - theirs[:, 0]
    note = (
        f"PIPs within 0.002 in {close.mean():.1%}; ELBO lower by over 0.01 in "
        f"{np.mean(gain < -0.01):.1%}, higher in {np.mean(gain > 0.01):.1%}"
    )
    seconds = warm(lambda: jaxstats.susie(X, Y), 3)
    yield Row("`susie`, 200 traits, 574 × 1,000", seconds, {"susieR": answer[0]}, note)
