"""Compile the forms of a simulator and its methods into a program for a chunk of replicates."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import threading
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core.compiling import KEPT_PROGRAMS, with_own_settings
from jaxstats.core.linalg import may_hang_in_threads
from jaxstats.runner.hardware import Hardware, local_devices, out_of_memory
from jaxstats.study import blocks, lanes
from jaxstats.study.blocks import Block
from jaxstats.study.stragglers import with_narrowing_loops
from jaxstats.study.tracing import Form, Numbers, Traced, size

_CHUNK_BYTES, _MOST_BLOCKS = 2**23, 1024
_WORK_BYTES = 2**29  # of the data and fits behind a chunk, so that an interruption loses little
_LOCK = threading.Lock()
# A block is sized to all of an accelerator's memory, so threads take turns on each.
_IN_USE: dict[Any, threading.Lock] = collections.defaultdict(threading.Lock)
_TURNS = itertools.count()


def replicate_key(stream: Any, index: Any) -> jax.Array:
    """Return the key from which one replicate is drawn."""
    return jax.random.fold_in(jax.random.wrap_key_data(stream, impl="threefry2x32"), index)


class _Compiled(NamedTuple):
    chunk: Any
    alone: bool  # whether copies of it must not run at once


class Program:
    """Runs any range of replicates, for every condition of its forms.

    The forms are the simulator's, and then each method's fit and score. On an accelerator,
    `longest` is the most replicates in a chunk.
    """

    def __init__(
        self, forms: tuple[Form, ...], data_bytes: int, hardware: Hardware, longest: int | None
    ) -> None:
        self._forms, self._hardware, self._longest = forms, hardware, longest
        self._compiled: dict[tuple[Any, Block], _Compiled] = {}
        self._blocks: dict[Any, Block] = {}  # of each device
        self._lock = threading.Lock()
        outputs = blocks.outputs(forms)
        self._records = outputs[2::2]
        if longest is None:
            self.block = blocks.on_cpu(forms, data_bytes)
        else:
            self.block = blocks.on_accelerator(forms, hardware.memory, longest)
        most = min(_CHUNK_BYTES // size(self._records), _WORK_BYTES // size(outputs))
        most, width = min(most, longest or most), self.block.width
        self.capacity = width * min(max(most // width, 1), _MOST_BLOCKS)

    def run(self, steps: list[Traced], stream: np.ndarray, start: int, count: int) -> Any:
        """Return each method's flat records of `count` replicates from `start`, in NumPy."""
        devices = local_devices(self._hardware.device)
        device = devices[next(_TURNS) % len(devices)]
        with contextlib.nullcontext() if self._longest is None else _IN_USE[device]:
            while True:
                block = self._block_on(device)
                try:
                    numbers = [step.numbers(device) for step in steps]
                    return self._run(device, block, numbers, stream, start, count)
                except jax.errors.JaxRuntimeError as error:
                    if not out_of_memory(error):
                        raise
                self._narrow(device, block)

    def _block_on(self, device: Any) -> Block:
        if device not in self._blocks:
            block = self.block
            if self._longest is not None:  # a cluster's cards may differ from the one planned for
                memory = (device.memory_stats() or {}).get("bytes_limit", self._hardware.memory)
                block = blocks.on_accelerator(self._forms, memory, block.width)
            self._blocks.setdefault(device, block)
        return self._blocks[device]

    def _narrow(self, device: Any, block: Block) -> None:
        if block.width == 1:
            raise MemoryError(
                f"One replicate does not fit in the memory of {device}. Free some, make the data "
                "smaller, or use another device."
            )
        with self._lock:
            if self._blocks[device] == block:  # unless another thread was first
                self._blocks[device] = narrower = block._replace(width=block.width // 2)
                self._compiled.pop((device, block), None)
                warnings.warn(
                    f"{device} ran out of memory with {block.width:,} replicates at a time, and "
                    f"goes on with {narrower.width:,}.",
                    stacklevel=2,
                )

    def _run(
        self,
        device: Any,
        block: Block,
        numbers: list[Numbers],
        stream: np.ndarray,
        start: int,
        count: int,
    ) -> Any:
        chunk, alone = self._compile(device, block, numbers)
        with self._lock if alone else contextlib.nullcontext():
            found = chunk(numbers, stream, np.uint32(start), np.int32(-(-count // block.width)))
            return jax.tree.map(
                lambda values: np.asarray(values).reshape(-1, *values.shape[2:])[:count], found
            )

    def _compile(self, device: Any, block: Block, numbers: list[Numbers]) -> _Compiled:
        with self._lock:
            if (device, block) not in self._compiled:
                stream = jax.device_put(np.zeros(2, np.uint32), device)
                chunk = jax.jit(with_own_settings(self._chunk_of(block)))
                lowered = chunk.lower(numbers, stream, np.uint32(0), np.int32(0))
                options = lanes.COMPILER_OPTIONS if block.in_lanes else None
                compiled = _Compiled(lowered.compile(options), may_hang_in_threads(lowered))
                self._compiled[device, block] = compiled
            return self._compiled[device, block]

    def _chunk_of(self, block: Block) -> Any:
        forms, width = self._forms, block.width
        if self._longest is not None and width > 1:
            forms = tuple(
                dataclasses.replace(f, jaxpr=with_narrowing_loops(f.jaxpr)) for f in forms
            )

        def chunk(numbers: list[Numbers], stream: jax.Array, start: jax.Array, count: Any) -> Any:
            simulate, *steps = map(Form.bind, forms, numbers)

            def one(index: jax.Array) -> Any:
                data = simulate(key := replicate_key(stream, index))
                methods = zip(steps[::2], steps[1::2], strict=True)
                return [score(*data, *fit(*data, key)) for fit, score in methods]

            many = functools.partial(lanes.map_in_lanes, one) if block.in_lanes else jax.vmap(one)

            def add_block(i: jax.Array, done: Any) -> Any:
                first = start + i.astype(jnp.uint32) * width
                offsets = jnp.arange(width, dtype=jnp.uint32)
                records = many(first + offsets) if width > 1 else one(first)
                return jax.tree.map(lambda all_, new: all_.at[i].set(new), done, records)

            shape = (-(-self.capacity // width), width)
            empty = jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), self._records)
            return jax.lax.fori_loop(jnp.int32(0), count, add_block, empty)

        return chunk


def program_for(steps: list[Traced], hardware: Hardware, longest: int | None = None) -> Program:
    """Compile once for all conditions and seeds, and on a CPU for all numbers of replicates."""
    with _LOCK:
        forms = tuple(step.form for step in steps)
        return _cached(forms, size(steps[0].output), hardware, longest)


_cached = functools.lru_cache(KEPT_PROGRAMS)(Program)
