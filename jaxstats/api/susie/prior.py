"""The everyday `learn_prior`."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

import jax
import numpy as np

from jaxstats import core
from jaxstats.api.arrays import Array, Data, finite_array, require_length
from jaxstats.api.failures import FailedTraitWarning, check_status
from jaxstats.api.labels import Labels, align, labels_of, listing
from jaxstats.api.memory import require_memory
from jaxstats.api.scope import everyday, on_threads
from jaxstats.api.staging import pad, padded_samples
from jaxstats.api.susie.driver import fit_locus
from jaxstats.api.susie.fit import SusieFit
from jaxstats.api.susie.locus import Locus
from jaxstats.api.susie.samples import SamplesLocus
from jaxstats.api.susie.summaries import SummaryLocus
from jaxstats.core import Status, SusieOptions, enrichment
from jaxstats.core.docstrings import explained_by
from jaxstats.core.enrichment import RssKeywords
from jaxstats.core.ibss.models import Family
from jaxstats.core.ibss.options import SusieKeywords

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


class PriorKeywords(RssKeywords, total=False):
    """The options of `learn_prior`."""

    n: float
    intercept: bool
    family: Family
    saddlepoint: bool


@explained_by(SusieOptions, core.susie_rss, core.susie, keywords=PriorKeywords)
def learn_prior(
    loci: Sequence[Any], annotations: Sequence[Data], **options: Unpack[PriorKeywords]
) -> LearnedPrior:
    """Learn prior weights from annotations, by maximising the summed ELBO of many loci.

    The keywords go to every fit.

    Args:
        loci: For each, `(z, R, n)`, or a dict of the arguments of `susie_rss` or `susie`.
            A locus is looked up again in each round, so the sequence may load it on demand.
        annotations: For each locus, shape (p, annotations).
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
    width = padded_samples(max(map(len, tables)), 256)
    L = max(len(fit.V) for fit in fits.values())
    needed = 8 * len(loci) * width * (4 * L + 6 * tables[0].shape[1])
    require_memory(f"Learning from {len(loci):,} loci", needed, "Use fewer or shorter loci.")
    present = [np.ones(len(table), bool) for table in tables]
    for i, fit in fits.items():
        present[i][fit.excluded] = False
    with everyday():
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


def as_locus(given: Any, options: Mapping[str, Any]) -> tuple[Locus, SusieKeywords]:
    """Split a user's tuple or dict of arguments into a locus and the options of its fit."""
    if isinstance(given, SamplesLocus | SummaryLocus):
        return given, cast(SusieKeywords, options)
    if not isinstance(given, Mapping):
        given = dict(zip(("z", "R", "n"), given, strict=False))
    kind, rest = SamplesLocus if "X" in given else SummaryLocus, {**options, **given}
    own = {
        field.name: rest.pop(field.name) for field in dataclasses.fields(kind) if field.name in rest
    }
    return kind(**own), cast(SusieKeywords, rest)


def _fit(locus: Any, options: Mapping[str, Any]) -> SusieFit | ValueError:
    try:
        result = fit_locus(*as_locus(locus, options))
    except ValueError as error:
        return error
    if result.many:
        return ValueError("A locus must have one trait.")
    (fit,) = result.fits
    return fit if fit.status <= Status.NOT_CONVERGED else ValueError(f"{fit.reason}.")


def _first_fits(
    loci: Sequence[Any], options: Mapping[str, Any]
) -> tuple[dict[int, SusieFit], dict[int, str]]:
    done = list(on_threads(lambda i: _fit(loci[i], options), range(len(loci))))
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
    options: Mapping[str, Any],
) -> Any:
    shape = len(loci), L, features.present.shape[1]

    def factors_at(weights: Any, rounds: Any) -> Array:
        factors, weights = np.ones(shape), np.asarray(weights)

        def refit(i: int) -> None:
            p = len(fits[i].pip)
            fit = _fit(loci[i], {**options, "prior_weights": weights[i, :p]}) if rounds else fits[i]
            if isinstance(fit, SusieFit):
                factors[i, : len(fit.V), :p] = enrichment.bayes_factors(
                    fit.lbf_variable, fit.status
                )

        list(on_threads(refit, fits))
        return factors

    def repeat(unfinished: Any, step: Any, state: Any) -> Any:
        while unfinished(state):
            state = jax.device_get(step(state))
        return state

    return jax.tree.map(np.array, enrichment.alternate(features, factors_at, None, repeat))
