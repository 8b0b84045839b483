"""Compile a condition into one program that simulates, fits and scores a chunk of replicates."""

import contextlib
import functools
import hashlib
import itertools
import json
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core import Status
from jaxstats.core.compiling import kernel, quick_compile_options, with_own_settings
from jaxstats.core.linalg import may_hang_in_threads
from jaxstats.runner.hardware import Hardware, local_devices
from jaxstats.study.model import Condition
from jaxstats.study.records import Record, Records, keep_examples
from jaxstats.study.scores import as_score

# A vmapped block waits for its slowest fit and should fit in the cache, so on a CPU a chunk
# is a loop over small blocks. An accelerator wants one as wide as its memory allows.
_CPU_BLOCK_BYTES, _CPU_WIDEST = 2**15, 64
_ACCELERATOR_WIDEST = 2**18
_MEMORY_PER_BYTE = 64  # of a replicate's data and fits: room for all that they pass through
_CHUNK_BYTES, _MOST_BLOCKS = 2**23, 1024
_WORK_BYTES = 2**29  # of the data and fits behind a chunk, so that an interruption loses little
_EMBEDDED = 4096  # larger arrays that the functions close over become arguments
_TRACING = threading.Lock()


class Replicate(NamedTuple):
    """One replicate's data, and each method's fit and scores."""

    data: Any
    fits: dict[str, Any]
    records: Records

    def arrays(self) -> dict[str, Any]:
        """Return every array, under names like `fits/susie/pip`."""
        leaves = jax.tree.leaves_with_path(self)
        return {jax.tree_util.keystr(at, simple=True, separator="/"): leaf for at, leaf in leaves}

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=50, suppress=True, linewidth=100):
            shown = {name: str(values) for name, values in self.arrays().items()}
        return "\n".join(name + ":" + " \n"["\n" in text] + text for name, text in shown.items())


def stream_key(condition: Condition, seed: int) -> np.ndarray:
    """Return the key data from which every replicate of a condition is folded."""
    identity = condition.identity or json.dumps(condition.label, sort_keys=True)
    return np.frombuffer(hashlib.sha256(f"{seed}:{identity}".encode()).digest()[:8], "<u4")


class Program:
    """Runs any range of a condition's replicates. Each depends only on the key and its index."""

    def __init__(self, condition: Condition, hardware: Hardware) -> None:
        self._condition, self._hardware = condition, hardware
        self._order: dict[str, list[str]] = {}  # of the scores as declared, which JAX would sort
        self._compiled: dict[Any, Any] = {}
        self._lock, self._turn = threading.Lock(), itertools.count()
        with jax.enable_x64(hardware.x64), jax.default_matmul_precision("highest"):
            trace = jax.make_jaxpr(self._trace_replicate, return_shape=True)
            self._traced, self._shapes = trace(stream_key(condition, 0), np.uint32(0))
            # Cast, as JAX remembers a NumPy array's type from a trace in double precision.
            self._constants = [
                np.asarray(c, jax.dtypes.canonicalize_dtype(c.dtype))
                if isinstance(c, np.ndarray)
                else c
                for c in self._traced.consts
            ]
        self._shared = {i: c for i, c in enumerate(self._constants) if c.size > _EMBEDDED}
        self._one = kernel()(self._replicate)
        self.block = self._block_width()
        most = min(
            _CHUNK_BYTES // _bytes(self._shapes.records), _WORK_BYTES // _bytes(self._shapes)
        )
        self.capacity = self.block * min(max(most // self.block, 1), _MOST_BLOCKS)

    def blank(self) -> Records:
        """Return zeros in the place of one replicate's records."""
        zeros = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), self._shapes.records)
        return self._as_declared(zeros)

    def fingerprint(self) -> str:
        """Return a hash that changes with what the functions compute."""
        with jax.enable_x64(self._hardware.x64):
            arguments = self._shared, stream_key(self._condition, 0), np.uint32(0)
            digest = hashlib.sha256(jax.jit(self._replicate).lower(*arguments).as_text().encode())
        for constant in self._shared.values():
            digest.update(np.asarray(constant).tobytes())
        return digest.hexdigest()

    def run(self, key: np.ndarray, start: int, count: int) -> Records:
        """Return the records of replicates `start` to `start + count`, in NumPy."""
        devices = local_devices(self._hardware.device)
        with jax.enable_x64(self._hardware.x64):
            chunk, shared, alone = self._on(devices[next(self._turn) % len(devices)])
            with self._lock if alone else contextlib.nullcontext():
                blocks = chunk(shared, key, np.uint32(start), np.int32(-(-count // self.block)))
                records = jax.tree.map(
                    lambda values: np.asarray(values).reshape(-1, *values.shape[2:])[:count], blocks
                )
        return keep_examples(self._as_declared(records), start == 0)

    def replay(self, key: np.ndarray, index: int) -> Replicate:
        """Return all of one replicate, in NumPy."""
        device = local_devices(self._hardware.device)[0]
        with jax.enable_x64(self._hardware.x64), jax.default_device(device):
            found = self._one(self._shared, key, np.uint32(index))
            data, fits, records = jax.tree.map(_as_numpy, found)
        return Replicate(data, fits, self._as_declared(records))

    def _block_width(self) -> int:
        if self._hardware.device == "cpu":
            widest = min(_CPU_BLOCK_BYTES // _bytes(self._shapes.data), _CPU_WIDEST)
        else:
            room = (self._hardware.memory or 2**32) - _bytes(self._shared)
            widest = min(room // (_MEMORY_PER_BYTE * _bytes(self._shapes)), _ACCELERATOR_WIDEST)
        return 1 << widest.bit_length() - 1 if widest >= 4 else 1

    def _on(self, device: Any) -> tuple[Any, Any, bool]:
        with self._lock:
            if device not in self._compiled:
                shared, key = jax.device_put((self._shared, np.zeros(2, np.uint32)), device)
                chunk = jax.jit(with_own_settings(self._trace_chunk))
                lowered = chunk.lower(shared, key, np.uint32(0), np.int32(0))
                compiled = lowered.compile(
                    quick_compile_options(device.platform) if self.block > 1 else None
                )
                self._compiled[device] = compiled, shared, may_hang_in_threads(lowered)
        found: tuple[Any, Any, bool] = self._compiled[device]
        return found

    def _as_declared(self, records: Records) -> Records:
        return {
            method: Record(records[method].status, {n: records[method].scores[n] for n in names})
            for method, names in self._order.items()
        }

    def _trace_replicate(self, key: jax.Array, index: jax.Array) -> Replicate:
        stream = jax.random.wrap_key_data(key, impl="threefry2x32")
        data = self._condition.simulate(jax.random.fold_in(stream, index))
        fits, records = {}, {}
        for name, method in self._condition.methods.items():
            fits[name] = result = method.fit(data)
            if not hasattr(given := method.score(data, result), "items"):
                raise TypeError(f"The score function of {name} must return a dictionary.")
            scores = {key: as_score(value) for key, value in given.items()}
            status = jnp.asarray(getattr(result, "status", 0)).max().astype(jnp.int32)
            known = (status >= 0) & (status < len(Status))
            records[name] = Record(
                jnp.where(known, status, Status.NONFINITE).astype(jnp.int8), scores
            )
            self._order[name] = list(scores)
        return Replicate(data, fits, records)

    def _replicate(self, shared: dict[int, Any], key: Any, index: Any) -> Replicate:
        constants = [shared.get(i, constant) for i, constant in enumerate(self._constants)]
        leaves = jax.core.eval_jaxpr(self._traced.jaxpr, constants, key, index)
        replicate: Replicate = jax.tree.unflatten(jax.tree.structure(self._shapes), leaves)
        return replicate

    def _trace_chunk(self, shared: Any, key: jax.Array, start: jax.Array, blocks: jax.Array) -> Any:
        def one(index: jax.Array) -> Any:
            return self._replicate(shared, key, index).records

        def add_block(i: jax.Array, done: Any) -> Any:
            first = start + i.astype(jnp.uint32) * self.block
            offsets = jnp.arange(self.block, dtype=jnp.uint32)
            records = jax.vmap(one)(first + offsets) if self.block > 1 else one(first)
            return jax.tree.map(lambda all_, new: all_.at[i].set(new), done, records)

        shape = (self.capacity // self.block, self.block)
        empty = jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), self._shapes.records)
        return jax.lax.fori_loop(jnp.int32(0), blocks, add_block, empty)


def program_for(condition: Condition, hardware: Hardware) -> Program:
    """Trace and compile once for all seeds and numbers of replicates."""
    with _TRACING:
        return _cached(condition, hardware)


_cached = functools.lru_cache(maxsize=64)(Program)


def _bytes(shapes: Any) -> int:
    return max(sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)), 1)


def _as_numpy(leaf: jax.Array) -> np.ndarray:
    is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.array(jax.random.key_data(leaf) if is_key else leaf)
