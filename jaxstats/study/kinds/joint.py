"""What the studies of several ancestries and of several traits share."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.options import JointKeywords
from jaxstats.study.kinds.selection import checked_options
from jaxstats.study.schema import MethodTable


class JointMethod(MethodTable):
    """A method with the options that joint fits take."""

    options: dict[str, Any] = {}

    def check(self, data: Any) -> None:
        """Check the options."""
        if stray := sorted(set(self.keywords(data)) - set(JointKeywords.__annotations__)):
            raise ValueError(f"options: {stray[0]} is not an option of joint fits. Leave it out.")

    def keywords(self, data: Any) -> dict[str, Any]:
        """Return the options as the core takes them."""
        return checked_options(self.options, data.variables)


def draw_places(
    key: jax.Array, p: int, most: int, z: tuple[float, float]
) -> tuple[jax.Array, jax.Array]:
    """Return `most` variables and a signed z for each, of which from one to all are not 0."""
    first, second = jax.random.split(key)
    size, sign, count = jax.random.uniform(second, (3, most))
    used = jnp.arange(most) <= count[0] * most
    sizes = used * jnp.sign(sign - 0.5) * (z[0] + size * (z[1] - z[0]))
    return jax.random.choice(first, p, (most,)), sizes
