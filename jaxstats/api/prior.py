"""The everyday `learn_prior`."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxstats.api.arrays import Array, finite_array, require_length
from jaxstats.api.failures import check_status
from jaxstats.api.labels import Labels, align, labels_of, listing
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import pad
from jaxstats.api.susie_fit import SusieFit
from jaxstats.api.susie_samples import susie
from jaxstats.api.susie_summaries import susie_rss
from jaxstats.api.susie_traits import FailedTraitWarning, one_of_many_loci
from jaxstats.core import Status, enrichment
from jaxstats.runner.pool import core_count, map_in_order

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LearnedPrior:
    """Enrichments, and prior weights for each locus."""

    log_enrichment: Array  # for each unit of an annotation; NaN if it never varies in a locus
    se: Array
    weights: list[Any]  # for `prior_weights`; Series where the variables have labels
    names: Labels  # of the annotations
    failed: dict[int, str]  # the loci that were not learnt from, and why
    niter: int
    converged: bool

    @property
    def enrichment(self) -> Array:
        """The factor by which one unit of each annotation multiplies a variable's weight."""
        return np.exp(self.log_enrichment)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each annotation."""
        import pandas as pd

        columns = "enrichment", "log_enrichment", "se"
        return pd.DataFrame({name: getattr(self, name) for name in columns}, self.names)

    def __repr__(self) -> str:
        return f"Prior learnt from {len(self.weights) - len(self.failed)} loci\n{self.to_frame()}"


def learn_prior(loci: Sequence[Any], annotations: Sequence[Any], **options: Any) -> LearnedPrior:
    """Learn prior weights from annotations, by maximising the summed ELBO of many loci.

    Args:
        loci: For each, `(z, R, n)`, or a dict of the arguments of `susie_rss` or `susie`.
            A locus is looked up again in each round, so the sequence may load it on demand.
        annotations: For each locus, shape (p, annotations).
        **options: SuSiE's, for every fit.
    """
    enrichment.refuse_own_prior(options)
    if len(loci) != len(annotations) or len(loci) < 2:
        raise ValueError(
            f"There are {len(loci)} loci and {len(annotations)} annotation tables. "
            "Pass at least two loci, and a table for each."
        )
    fits, failed = _first_fits(loci, options)
    names = labels_of(annotations[0], 1)
    tables = [_table(i, given, fits.get(i), names) for i, given in enumerate(annotations)]
    if len({table.shape[1] for table in tables}) > 1:
        raise ValueError("The loci have different numbers of annotations. Give all the same ones.")
    width, L = max(map(len, tables)), max(len(fit.V) for fit in fits.values())
    needed = 8 * len(loci) * width * (4 * L + 6 * tables[0].shape[1])
    require_memory(f"Learning from {len(loci):,} loci", needed, "Use fewer or shorter loci.")
    present = [np.ones(len(table), bool) for table in tables]
    for i, fit in fits.items():
        present[i][fit.excluded] = False
    with jax.enable_x64(True):
        features = enrichment.standardise(
            np.stack([pad(table.T, width).T for table in tables]),
            np.stack([pad(mask, width) for mask in present]),
        )
        found = _alternate(loci, fits, features, L, options)
    check_status("learn_prior", found.status)
    weights = [row[: len(table)] for row, table in zip(found.weights, tables, strict=True)]
    for i, given in enumerate(annotations):
        labels = fits[i].names if i in fits and fits[i].names is not None else labels_of(given)
        if labels is not None:
            import pandas as pd

            weights[i] = pd.Series(weights[i], labels)
    converged = bool(found.status == Status.OK)
    return LearnedPrior(
        found.log_enrichment, found.se, weights, names, failed, int(found.niter), converged
    )


def _fit(locus: Any, options: dict[str, Any]) -> SusieFit | ValueError:
    if not isinstance(locus, Mapping):
        locus = dict(zip(("z", "R", "n"), locus, strict=False))
    try:
        with one_of_many_loci():
            fit = (susie if "X" in locus else susie_rss)(**options | dict(locus))
    except ValueError as error:
        return error
    if not isinstance(fit, SusieFit):
        return ValueError("A locus must have one trait.")
    return fit if fit.status <= Status.NOT_CONVERGED else ValueError(f"{fit.reason}.")


def _first_fits(
    loci: Sequence[Any], options: dict[str, Any]
) -> tuple[dict[int, SusieFit], dict[int, str]]:
    done = list(map_in_order(lambda i: _fit(loci[i], options), range(len(loci)), core_count()))
    failed = {i: str(error) for i, error in enumerate(done) if isinstance(error, ValueError)}
    if failed:
        which, first = listing(list(failed)), next(iter(failed.values()))
        message = f"{len(failed)} of {len(loci)} loci failed ({which}). The first: {first}"
        if len(failed) == len(loci):
            raise ValueError(message)
        warnings.warn(f"learn_prior: {message}", FailedTraitWarning, stacklevel=3)
    return {i: fit for i, fit in enumerate(done) if isinstance(fit, SusieFit)}, failed


def _table(locus: int, given: Any, fit: SusieFit | None, names: Labels) -> Array:
    name = f"annotations[{locus}]"
    given = align(name, given, names, "annotations[0]", axis=1)
    table = finite_array(name, align(name, given, fit and fit.names, "its locus"), 1, 2)
    if fit is not None:
        require_length(name, table, len(fit.pip), "variables of its locus")
    return table.reshape(len(table), -1)


def _alternate(
    loci: Sequence[Any],
    fits: dict[int, SusieFit],
    features: enrichment.Features,
    L: int,
    options: dict[str, Any],
) -> Any:
    theta, current = np.zeros(len(features.scale)), list(fits.values())
    for rounds in range(1, enrichment.MOST_ROUNDS + 1):  # noqa: B007
        factors = np.ones((len(loci), L, features.present.shape[1]))
        for i, fit in zip(fits, current, strict=True):
            if isinstance(fit, SusieFit):
                block = factors[i, : len(fit.V), : len(fit.pip)]
                block[:] = enrichment.bayes_factors(fit.lbf_variable, fit.status)
        theta, gain = jax.device_get(enrichment.improve(features, factors, theta))
        if not gain > enrichment.LEAST_GAIN:
            break
        weights = np.asarray(features.weights(jax.numpy.asarray(theta)))

        def refit(i: int, weights: Array = weights) -> Any:
            return _fit(loci[i], options | {"prior_weights": weights[i, : len(fits[i].pip)]})

        current = list(map_in_order(refit, fits, core_count()))
    return jax.tree.map(np.array, enrichment.conclude(features, factors, theta, gain, rounds))
