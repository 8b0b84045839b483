"""Fit and score one method on one replicate, in JAX or in plain Python."""

import collections
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core import Status
from jaxstats.study.fingerprint import as_numpy, digest
from jaxstats.study.model import Condition, DeclaredFunction, Method
from jaxstats.study.records import RAISED, Record
from jaxstats.study.scores import EXCEPTION, Raised, as_score
from jaxstats.study.tracing import Traced

_METHODS_BRANCH = 2**32 - 1  # of a replicate's key, beyond any that a simulator splits off
_LONGEST_MESSAGE = 300


class TracedMethod:
    """A method's steps. For one on the host, `fit` only prepares its arguments."""

    def __init__(self, name: str, condition: Condition, data: Any, key: Any) -> None:
        self._name, self._condition, self._method = name, condition, condition.methods[name]
        self.score: Traced | None = None
        if self._method.host:
            self.fit = Traced(self._arguments, data, key)
            return
        try:
            self.fit = Traced(lambda *given: self._method.fit(*self._arguments(*given)), data, key)
            record = functools.partial(self._record, xp=jnp)
            self.score = Traced(record, data, self.fit.output, whole=True)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ValueError(
                f"JAX cannot compile the method {name}: {str(error).splitlines()[0]} "
                "If it is written in NumPy or plain Python, set its host to true."
            ) from error

    @property
    def steps(self) -> list[Traced]:
        """The fit and the score."""
        return [self.fit] if self.score is None else [self.fit, self.score]

    @property
    def compiled(self) -> bool:
        """Whether it runs in blocks. One that calls back does not, so that it can fail alone."""
        return self.score is not None and not self.fit.callbacks

    @staticmethod
    def fingerprints_of(method: Method, traced: "TracedMethod | None") -> list[str]:
        """Hash the fit and the scores. Declared ones need no trace."""

        def one(function: Any, place: int) -> Any:
            if isinstance(function, DeclaredFunction):
                return function.fingerprint, method.host, method.inputs, method.status
            assert traced
            if method.host:
                return function, method.status, traced.fit.fingerprint()
            return traced.steps[place].fingerprint()

        return [digest(one(method.fit, 0)), digest(one(method.score, 1), method.fallback)]

    def run(self, device: Any, data: Any, key: jax.Array) -> tuple[Any, Record]:
        """Return one replicate's fit and record. An exception in the fit is its failure."""
        method, message = self._method, None
        if method.host:
            given = zip(method.inputs, self.fit.run(device, data, key), strict=True)
            arguments = [_on_host(value, name) for name, value in given]
        try:
            result = method.fit(*arguments) if method.host else self.fit.run(device, data, key)
        except Exception as error:
            if self.compiled:
                raise
            last = str(error).strip().splitlines()[-1:] or [""]
            result, message = method.fallback, f"{type(error).__name__}: {last[0]}"
        if message is None and self.score is not None:
            return result, jax.tree.map(np.array, self.score.run(device, data, result))
        if message is None:
            return result, self._record(_on_host(data), result, np)
        scores = {} if result is None else self._scores(_on_host(data), result, np)
        raised = Raised(np.array(message[:_LONGEST_MESSAGE]))
        return result, Record(np.int8(RAISED), scores | {EXCEPTION: raised})

    def _arguments(self, data: Any, key: jax.Array) -> list[Any]:
        known, wanted = {"data": data}, self._method.inputs
        if {"key", "rng"} & set(wanted):
            known["key"] = known["rng"] = jax.random.fold_in(key, np.uint32(_METHODS_BRANCH))
        if {"X", "y"} & set(wanted):
            if self._condition.rows is None:
                raise ValueError(
                    f"The method {self._name} asks for X or y, which these data lack. "
                    'Let it take "data", or give the condition its rows.'
                )
            known["X"], known["y"] = self._condition.rows(data)
        return [known[name] for name in wanted]

    def _scores(self, data: Any, result: Any, xp: Any) -> dict[str, Any]:
        if not hasattr(given := self._method.score(data, result), "items"):
            raise TypeError(f"The score function of {self._name} must return a dictionary.")
        return collections.OrderedDict((key, as_score(value, xp)) for key, value in given.items())

    def _record(self, data: Any, result: Any, xp: Any) -> Record:
        if self._method.status is not None:
            code = self._method.status(result)
        else:  # in anyone else's result, a field of that name may mean anything
            ours = type(result).__module__.partition(".")[0] == "jaxstats"
            code = getattr(result, "status", 0) if ours else 0
        status = xp.asarray(code).max().astype(np.int32)
        known = (status >= 0) & (status < len(Status))
        status = xp.where(known, status, Status.NONFINITE).astype(np.int8)
        return Record(status, self._scores(data, result, xp))


def _on_host(tree: Any, name: str = "data") -> Any:
    """Give a method its own copy, in the study's precision."""
    if name in ("key", "rng"):
        return np.random.default_rng(as_numpy(tree)) if name == "rng" else tree

    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array | np.ndarray):
            return leaf
        array = as_numpy(leaf)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)

    return jax.tree.map(copy, tree)
