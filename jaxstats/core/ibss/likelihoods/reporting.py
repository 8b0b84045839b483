"""What a likelihood of one trait must do besides serving the loop."""

from typing import Any, NamedTuple, Protocol

import jax

from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.protocols import Likelihood, Posterior


class Noise(NamedTuple):
    """What a likelihood adds to the result."""

    sigma2: jax.Array
    V: jax.Array
    tau2: jax.Array | None = None
    theta: jax.Array | None = None
    y_nuisance: jax.Array | None = None  # where it is not that of least squares


class Reporting(Likelihood, Protocol):
    """A `Likelihood` whose fit becomes a `SusieResult`, and can start from one."""

    def report(self, state: State, posterior: Posterior) -> Noise:
        """Describe the fit, of which `posterior` holds every effect."""

    def resume(self, V: jax.Array, sigma2: jax.Array) -> tuple[jax.Array, Any]:
        """Undo `report`: return the V and the parameters that go on from an earlier fit."""
