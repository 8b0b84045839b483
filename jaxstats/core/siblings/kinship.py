"""Who counts as whose sibling."""

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import record, static


@record
class Kinship:
    """A sibling must pass every rule that is given."""

    groups: jax.Array | None  # (targets,) numbered from 0
    members: jax.Array | None  # (groups, largest group) targets, padded with their number
    allowed: jax.Array | None  # (targets, siblings)
    positions: jax.Array | None  # (targets, dimensions)
    min_distance: jax.Array | None
    targets: int = static()  # the first columns of the data
    separate: bool = static()  # the siblings are the remaining columns, not the targets

    @property
    def first(self) -> int:
        """The column at which the candidate siblings start."""
        return self.targets if self.separate else 0

    @property
    def pairwise(self) -> bool:
        """Whether each target may have siblings unlike any other's."""
        return self.allowed is not None or self.positions is not None

    def siblings_of(self, target: jax.Array, candidates: int) -> jax.Array:
        """Return a mask over the candidates."""
        chosen = (jnp.arange(candidates) != target) | self.separate
        if self.groups is not None:
            chosen &= self.groups != self.groups[target]
        if self.allowed is not None:
            chosen &= self.allowed[target]
        if self.positions is not None and self.min_distance is not None:
            squares = ((self.positions - self.positions[target]) ** 2).sum(1)
            chosen &= squares >= self.min_distance**2
        return chosen

    def total(self, values: jax.Array) -> jax.Array:
        """Sum each row of the data over each target's siblings."""
        values = values[:, self.first :]
        rows, candidates = values.shape
        if self.pairwise:
            chosen = jax.vmap(lambda j: self.siblings_of(j, candidates))(jnp.arange(self.targets))
            return values @ chosen.T.astype(values.dtype)
        everyone = values.sum(1, keepdims=True)
        if self.separate:
            return jnp.broadcast_to(everyone, (rows, self.targets))
        if self.groups is None or self.members is None:
            return everyone - values
        own = jax.ops.segment_sum(values.T, self.groups, len(self.members))
        return everyone - own.T[:, self.groups]
