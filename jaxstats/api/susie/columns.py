"""Statistics that have a row for each variable of a matrix, and perhaps a column for each trait."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, as_array, require_length, require_number
from jaxstats.api.labels import Labels, align, labels_of
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.matrix import SymmetricMatrix
from jaxstats.core.ibss.options import SusieOptions


class TraitColumns:
    """The first such input, which sets the order of the traits for the others."""

    def __init__(self, matrix: SymmetricMatrix, owner: str, name: str, given: Any) -> None:
        self._matrix, self._owner = matrix, owner
        self.names: Labels = labels_of(given) if matrix.names is None else matrix.names
        self.labels: Labels = labels_of(given, 1)
        self.values = self.by_variable(name, given)
        self.count, self.many = len(self.values), np.ndim(given) == 2

    def staged(
        self,
        kernel: Any,
        trait: Callable[[int], Any],
        shared: Any,
        options: SusieOptions,
        without: Any = None,
    ) -> Staged:
        """Describe the fitting of these traits."""
        count = self.count if self.many else None
        return Staged(
            kernel,
            trait,
            shared,
            options,
            self._matrix.p,
            self.names,
            count,
            self.labels,
            without=without,
        )

    def by_variable(self, name: str, given: Any) -> Array:
        """Return shape (traits, p), in the order of the matrix and of the first input's traits."""
        given = align(name, given, self.names, self._owner)
        values = as_array(name, align(name, given, self.labels, "the traits", axis=1), 1, 2)
        require_length(name, values, self._matrix.p, f"variables of {self._owner}")
        return values.reshape(len(values), -1).T

    def is_by_variable(self, given: Any) -> bool:
        """Whether an input that may have an entry for each trait has one for each variable."""
        if np.ndim(given) != 1 or np.size(given) == 1:
            return bool(np.ndim(given) == 2)
        if (labels := labels_of(given)) is not None and self.labels is not None:
            return set(labels) != set(self.labels)
        return not (self.many and len(given) == self.count)

    def by_trait(self, name: str, given: Any, least: float = -math.inf) -> Any:
        """Return a function that gives trait i's number, or None if there is none."""
        if given is None:
            return lambda _: None
        values = as_array(name, align(name, given, self.labels, "the traits"), 0, 1)
        if values.size != 1:
            require_length(name, values, self.count, "trait(s)")
        values = np.broadcast_to(values, self.count)
        wanted = "finite" if least == -math.inf else f"a finite number above {least:g}"

        def number(trait: int) -> float:
            return require_number(
                name, values[trait].item(), lambda x: least < x < math.inf, wanted
            )

        if np.ndim(given) == 0:
            number(0)  # a fault that all traits share is an error
        return number
