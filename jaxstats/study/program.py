"""Compile a condition into one program that simulates, fits and scores a chunk of replicates."""

import functools
import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core.numerics import kernel
from jaxstats.runner.compiling import compile_quickly, safe_thread_count
from jaxstats.study.model import Condition
from jaxstats.study.scores import Score, as_score

# A vmapped block waits for its slowest fit and should fit in the cache, so a chunk is
# a loop over small blocks. A GPU wants them wide.
_BLOCK_BYTES = {"cpu": 2**15}
_ACCELERATOR_BLOCK_BYTES = 2**25
_WIDEST = {"cpu": 64}
_ACCELERATOR_WIDEST = 2**14
_CHUNK_BYTES = 2**22


class Record(NamedTuple):
    """What one method gave on a replicate, or on a batch of them."""

    status: Any
    scores: dict[str, Score]


def stream_key(condition: Condition, seed: int) -> np.ndarray:
    """Return the key data from which every replicate of a condition is folded."""
    digest = hashlib.sha256(f"{seed}:{condition.identity}".encode()).digest()
    return np.frombuffer(digest[:8], "<u4")


class Program:
    """Runs any range of a condition's replicates. Each depends only on the key and its index."""

    def __init__(self, condition: Condition) -> None:
        self._condition = condition
        self.order: dict[str, list[str]] = {}  # of the scores as declared, which JAX would sort
        self._replicate = jax.jit(self._trace_replicate)  # jitted so that it is traced once
        with jax.enable_x64(True):
            key = stream_key(condition, 0)
            sizes, self.shapes = jax.eval_shape(self._replicate, key, np.uint32(0))
            backend = jax.default_backend()
            fitting = _BLOCK_BYTES.get(backend, _ACCELERATOR_BLOCK_BYTES) // _bytes(sizes)
            widest = min(fitting, _WIDEST.get(backend, _ACCELERATOR_WIDEST))
            self.block = 1 << widest.bit_length() - 1 if widest >= 4 else 1
            blocks = min(max(_CHUNK_BYTES // (self.block * _bytes(self.shapes)), 1), 128)
            self.capacity = blocks * self.block
            chunk: Any = kernel()(self._trace_chunk)
            lowered = chunk.lower(key, np.uint32(0), np.int32(0))
            self.threads = safe_thread_count(lowered)
            self._chunk = compile_quickly(lowered) if self.block > 1 else lowered.compile()

    def run(self, key: np.ndarray, start: int, count: int) -> dict[str, Record]:
        """Return the records of replicates `start` to `start + count`, in NumPy."""
        with jax.enable_x64(True):
            blocks = self._chunk(key, np.uint32(start), np.int32(-(-count // self.block)))
            records: dict[str, Record] = jax.tree.map(
                lambda values: np.asarray(values).reshape(-1, *values.shape[2:])[:count], blocks
            )
        return records

    def _trace_replicate(self, key: jax.Array, index: jax.Array) -> tuple[Any, dict[str, Record]]:
        stream = jax.random.wrap_key_data(key, impl="threefry2x32")
        data = self._condition.simulate(jax.random.fold_in(stream, index))
        records = {}
        for name, method in self._condition.methods.items():
            result = method.fit(data)
            scores = {key: as_score(value) for key, value in method.score(data, result).items()}
            records[name] = Record(jnp.asarray(getattr(result, "status", 0), jnp.int8), scores)
            self.order[name] = list(scores)
        return data, records

    def _trace_chunk(self, key: jax.Array, start: jax.Array, blocks: jax.Array) -> Any:
        def one(index: jax.Array) -> Any:
            return self._replicate(key, index)[1]

        def add_block(i: jax.Array, done: Any) -> Any:
            first = start + i.astype(jnp.uint32) * self.block
            offsets = jnp.arange(self.block, dtype=jnp.uint32)
            records = jax.vmap(one)(first + offsets) if self.block > 1 else one(first)
            return jax.tree.map(lambda all_, new: all_.at[i].set(new), done, records)

        shape = (self.capacity // self.block, self.block)
        empty = jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), self.shapes)
        return jax.lax.fori_loop(jnp.int32(0), blocks, add_block, empty)


@functools.lru_cache(maxsize=64)
def compile_condition(condition: Condition) -> Program:
    """Compile once for all seeds and numbers of replicates."""
    return Program(condition)


def _bytes(shapes: Any) -> int:
    return max(sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes)), 1)
