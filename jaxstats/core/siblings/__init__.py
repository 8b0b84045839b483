"""Half-sibling regression: remove from each series what its siblings predict of it."""

from jaxstats.core.siblings.model import half_sibling
from jaxstats.core.siblings.result import HalfSiblingResult

__all__ = ["HalfSiblingResult", "half_sibling"]
