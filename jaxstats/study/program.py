"""Compile the forms of a simulator and its methods into a program for a chunk of replicates."""

import contextlib
import functools
import itertools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core.compiling import KEPT_PROGRAMS, quick_compile_options, with_own_settings
from jaxstats.core.linalg import may_hang_in_threads
from jaxstats.runner.hardware import Hardware, local_devices
from jaxstats.study.tracing import Form, Numbers, Traced, size

# A vmapped block waits for its slowest fit and should fit in the cache, so on a CPU a chunk
# is a loop over small blocks. An accelerator wants one as wide as its memory allows.
_CPU_BLOCK_BYTES, _CPU_WIDEST = 2**15, 64
_TINY_BYTES = 512  # of data, of which twice as many replicates fit
_ACCELERATOR_WIDEST = 2**18
_MEMORY_PER_BYTE = 64  # of a replicate's data and fits: room for all that they pass through
_CHUNK_BYTES, _MOST_BLOCKS = 2**23, 1024
_WORK_BYTES = 2**29  # of the data and fits behind a chunk, so that an interruption loses little
_LARGE_STEP = 2**20  # bytes that a method passes through, beyond which a block would be wasteful
_LOCK = threading.Lock()


def replicate_key(stream: Any, index: Any) -> jax.Array:
    """Return the key from which one replicate is drawn."""
    return jax.random.fold_in(jax.random.wrap_key_data(stream, impl="threefry2x32"), index)


class Program:
    """Runs any range of replicates, for every condition of its forms.

    The forms are the simulator's, and then each method's fit and score.
    """

    def __init__(self, forms: tuple[Form, ...], data_bytes: int, hardware: Hardware) -> None:
        self._forms, self._hardware = forms, hardware
        self._compiled: dict[Any, tuple[Any, bool]] = {}
        self._lock, self._turn = threading.Lock(), itertools.count()
        outputs = [[name.aval for name in form.jaxpr.outvars] for form in forms]
        self._records = outputs[2::2]
        self.block = self._block_width(data_bytes, outputs)
        most = min(_CHUNK_BYTES // size(self._records), _WORK_BYTES // size(outputs))
        self.capacity = self.block * min(max(most // self.block, 1), _MOST_BLOCKS)

    def run(self, steps: list[Traced], stream: np.ndarray, start: int, count: int) -> Any:
        """Return each method's flat records of `count` replicates from `start`, in NumPy."""
        devices = local_devices(self._hardware.device)
        device = devices[next(self._turn) % len(devices)]
        numbers = [step.numbers(device) for step in steps]
        chunk, alone = self._on(device, numbers)
        with self._lock if alone else contextlib.nullcontext():
            blocks = chunk(numbers, stream, np.uint32(start), np.int32(-(-count // self.block)))
            return jax.tree.map(
                lambda values: np.asarray(values).reshape(-1, *values.shape[2:])[:count], blocks
            )

    def _block_width(self, data_bytes: int, outputs: list[list[Any]]) -> int:
        steps = (step for form in self._forms[1::2] for step in form.jaxpr.eqns)
        passing = max((size([name.aval for name in step.outvars]) for step in steps), default=1)
        if self._hardware.device == "cpu":
            widest = min(_CPU_BLOCK_BYTES // data_bytes, _CPU_WIDEST)
            widest *= 2 if data_bytes <= _TINY_BYTES else 1
            widest = 1 if passing > _LARGE_STEP else widest
        else:
            held = size([name.aval for form in self._forms for name in form.jaxpr.constvars])
            room = max((self._hardware.memory or 2**32) - held, 0)
            each = _MEMORY_PER_BYTE * size(outputs) + 4 * passing
            widest = min(room // each, _ACCELERATOR_WIDEST)
        return 1 << widest.bit_length() - 1 if widest >= 4 else 1

    def _on(self, device: Any, numbers: list[Numbers]) -> tuple[Any, bool]:
        with self._lock:
            if device not in self._compiled:
                stream = jax.device_put(np.zeros(2, np.uint32), device)
                chunk = jax.jit(with_own_settings(self._trace_chunk))
                lowered = chunk.lower(numbers, stream, np.uint32(0), np.int32(0))
                compiled = lowered.compile(
                    quick_compile_options(device.platform) if self.block > 1 else None
                )
                self._compiled[device] = compiled, may_hang_in_threads(lowered)
        return self._compiled[device]

    def _trace_chunk(
        self, numbers: list[Numbers], stream: jax.Array, start: jax.Array, blocks: jax.Array
    ) -> Any:
        simulate, *steps = map(Form.bind, self._forms, numbers)

        def one(index: jax.Array) -> Any:
            data = simulate(key := replicate_key(stream, index))
            methods = zip(steps[::2], steps[1::2], strict=True)
            return [score(*data, *fit(*data, key)) for fit, score in methods]

        def add_block(i: jax.Array, done: Any) -> Any:
            first = start + i.astype(jnp.uint32) * self.block
            offsets = jnp.arange(self.block, dtype=jnp.uint32)
            records = jax.vmap(one)(first + offsets) if self.block > 1 else one(first)
            return jax.tree.map(lambda all_, new: all_.at[i].set(new), done, records)

        shape = (self.capacity // self.block, self.block)
        empty = jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), self._records)
        return jax.lax.fori_loop(jnp.int32(0), blocks, add_block, empty)


def program_for(steps: list[Traced], hardware: Hardware) -> Program:
    """Compile once for all conditions, seeds and numbers of replicates."""
    with _LOCK:
        return _cached(tuple(step.form for step in steps), size(steps[0].output), hardware)


_cached = functools.lru_cache(KEPT_PROGRAMS)(Program)
