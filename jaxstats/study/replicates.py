"""Compute a condition's replicates: compiled where a method can be, and else one at a time."""

import collections
import contextlib
import functools
import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstats.runner.hardware import Hardware, local_devices
from jaxstats.study.fingerprint import as_numpy
from jaxstats.study.methods import TracedMethod
from jaxstats.study.model import Condition, DeclaredFunction
from jaxstats.study.program import Program, program_for, replicate_key
from jaxstats.study.records import Records, keep_examples, stack
from jaxstats.study.tracing import Traced, fill

_MOST_ONE_BY_ONE = 256  # replicates in a chunk, as such methods are slow
_key_of = jax.jit(replicate_key)


class Replicate(NamedTuple):
    """One replicate's data, and each method's fit and scores."""

    data: Any
    fits: dict[str, Any]
    records: Records

    def arrays(self) -> dict[str, Any]:
        """Return every array, under names like `fits/susie/pip`."""
        leaves = jax.tree.leaves_with_path(self)
        named = {jax.tree_util.keystr(at, simple=True, separator="/"): leaf for at, leaf in leaves}
        return {
            name: v
            for name, v in named.items()
            if isinstance(v, np.ndarray | np.generic | float | int)
        }

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=50, suppress=True, linewidth=100):
            shown = {name: str(values) for name, values in self.arrays().items()}
        return "\n".join(name + ":" + " \n"["\n" in text] + text for name, text in shown.items())


def stream_name(condition: Condition) -> str:
    """Return what names a condition's random numbers."""
    return condition.identity or json.dumps(condition.label, sort_keys=True)


class Replicates:
    """The replicates of one condition. Each depends only on the seed and its index."""

    def __init__(
        self, condition: Condition, seed: int, hardware: Hardware, longest: int | None = None
    ) -> None:
        """Take the `longest` chunk from `blocks.longest_chunk`."""
        self.condition, self.hardware, self._longest = condition, hardware, longest
        named = hashlib.sha256(f"{seed}:{stream_name(condition)}".encode())
        self._stream = np.frombuffer(named.digest()[:8], "<u4")
        self._methods: dict[str, TracedMethod] = {}
        self._lock = threading.RLock()

    def data_fingerprint(self) -> str:
        """Return a hash that changes with the data."""
        if isinstance(simulate := self.condition.simulate, DeclaredFunction):
            return simulate.fingerprint
        with self._scope():
            return self._simulate.fingerprint()

    def method_fingerprints(self, name: str) -> list[str]:
        """Return hashes that change with a method's fit, and with its scores."""
        method = self.condition.methods[name]
        if isinstance(method.fit, DeclaredFunction) and isinstance(method.score, DeclaredFunction):
            return TracedMethod.fingerprints_of(method, None)
        with self._scope():
            return TracedMethod.fingerprints_of(method, self._method(name))

    def blank(self, names: Sequence[str]) -> Records:
        """Return zeros in the place of one replicate's records, where their shapes are known."""
        with self._scope():
            scored = {name: step.output for name in names if (step := self._method(name).score)}
        zeros = functools.partial(jax.tree.map, lambda x: np.zeros((1, *x.shape), x.dtype))
        return {name: zeros(record) for name, record in scored.items()}

    def chunk_sizes(self, names: Sequence[str]) -> tuple[int, int]:
        """Return what a chunk's length should be a multiple of, and the most that it can be."""
        with self._scope():
            programs = [self._program(some) for some in self._sets(names)]
            slow = not all(self._method(name).compiled for name in names)
        most = min([program.capacity for program in programs] + [_MOST_ONE_BY_ONE] * slow)
        return 1 if slow else max(program.block.width for program in programs), most

    def run(self, names: Sequence[str], start: int, stop: int) -> Records:
        """Return some methods' records of the replicates from `start` to before `stop`."""
        records: Records = {}
        with self._scope():
            for some in self._sets(names):
                steps = self._steps(some)
                found = self._program(some).run(steps, self._stream, start, stop - start)
                outputs = (step.output for step in steps[2::2])
                records.update(zip(some, map(fill, outputs, found), strict=True))
            if slow := [name for name in names if name not in records]:
                each = [self._one(slow, index).records for index in range(start, stop)]
                records |= {name: stack(name, [one[name] for one in each]) for name in slow}
        return keep_examples({name: records[name] for name in names}, start == 0)

    def replay(self, index: int) -> Replicate:
        """Return all of one replicate, in NumPy."""
        with self._scope():
            found = self._one(list(self.condition.methods), index)
            data, fits = jax.tree.map(
                lambda x: as_numpy(x) if isinstance(x, jax.Array) else x, found[:2]
            )
        return Replicate(jax.tree.map(np.array, data), fits, found.records)

    def _one(self, names: Sequence[str], index: int) -> Replicate:
        device = local_devices(self.hardware.device)[0]
        with jax.default_device(device):
            key = _key_of(self._stream, np.uint32(index))
            data, fits, records = self._simulate.run(device, key), {}, {}
            for name in names:
                fits[name], records[name] = self._method(name).run(device, data, key)
        return Replicate(data, fits, records)

    def _sets(self, names: Sequence[str]) -> list[list[str]]:
        """Group the compiled methods. Those that differ only in numbers take turns in a program."""
        alike = collections.defaultdict(list)
        for name in names:
            if (method := self._method(name)).compiled:
                alike[tuple(step.form for step in method.steps)].append(name)
        together = [some[0] for some in alike.values() if len(some) == 1]
        alone = [[name] for some in alike.values() if len(some) > 1 for name in some]
        return [together] * bool(together) + alone

    def _program(self, names: Sequence[str]) -> Program:
        return program_for(self._steps(names), self.hardware, self._longest)

    def _steps(self, names: Sequence[str]) -> list[Traced]:
        return [self._simulate, *(step for name in names for step in self._method(name).steps)]

    def _method(self, name: str) -> TracedMethod:
        with self._lock:
            if name not in self._methods:
                data = self._simulate.output
                self._methods[name] = TracedMethod(name, self.condition, data, _key_shape())
            return self._methods[name]

    @functools.cached_property
    def _simulate(self) -> Traced:
        return Traced(self.condition.simulate, _key_shape())

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        with jax.enable_x64(self.hardware.x64):
            yield


@functools.cache
def _key_shape() -> Any:
    return jax.eval_shape(replicate_key, np.zeros(2, np.uint32), np.uint32(0))
