"""How many replicates a program computes at once."""

from typing import Any, NamedTuple

from jaxstats.runner.hardware import Hardware
from jaxstats.study.jaxprs import steps_within
from jaxstats.study.tracing import Form, size

# A block waits for its slowest fit and should fit in the cache, so on a CPU a chunk is a loop
# over small blocks. An accelerator wants one as wide as its memory allows.
_CPU_BLOCK_BYTES, _CPU_WIDEST = 2**15, 64
_TINY_BYTES = 512  # of data, of which twice as many replicates fit
_LARGE_STEP = 2**20  # bytes that a method passes through, beyond which a block would be wasteful
_LANES, _LANE_BYTES = 256, 2**10  # for programs that have no larger array than this
_ACCELERATOR_WIDEST = 2**18
_MEMORY_PER_BYTE = 64  # of a replicate's data and fits: room for all that they pass through
_UNKNOWN_MEMORY = 2**32


class Block(NamedTuple):
    """The replicates that go through each operation together."""

    width: int
    in_lanes: bool = False  # with the replicates on the last axis


def on_cpu(forms: tuple[Form, ...], data_bytes: int) -> Block:
    """Choose by the program alone, so that not even a last digit depends on the chunks."""
    steps = (step for form in forms for step in steps_within(form.jaxpr))
    tiny = all(size(name.aval) <= _LANE_BYTES for step in steps for name in step.outvars)
    if tiny:
        return Block(_LANES, in_lanes=True)
    widest = min(_CPU_BLOCK_BYTES // data_bytes, _CPU_WIDEST)
    widest *= 2 if data_bytes <= _TINY_BYTES else 1
    return Block(1 if _passing(forms) > _LARGE_STEP else _power_of_two(widest))


def on_accelerator(forms: tuple[Form, ...], memory: int | None, longest: int) -> Block:
    """Choose what this memory allows, but no more than the longest chunk."""
    held = size([form.constants for form in forms])
    each = _MEMORY_PER_BYTE * size(outputs(forms)) + 4 * _passing(forms)
    room = max((memory or _UNKNOWN_MEMORY) - held, 0)
    return Block(min(_power_of_two(min(room // each, _ACCELERATOR_WIDEST)), longest))


def longest_chunk(hardware: Hardware, share: int, chunk_size: int) -> int | None:
    """Return the most replicates that an accelerator's block need hold, if each has this share.

    It is rounded up, so that runs of about the same length can use the same program.
    """
    return min(1 << (share - 1).bit_length(), chunk_size) if hardware.wants_batches else None


def outputs(forms: tuple[Form, ...]) -> list[list[Any]]:
    """Return the shapes that each form gives for one replicate."""
    return [[name.aval for name in form.jaxpr.outvars] for form in forms]


def _passing(forms: tuple[Form, ...]) -> int:
    steps = (step for form in forms[1::2] for step in form.jaxpr.eqns)
    return max((size([name.aval for name in step.outvars]) for step in steps), default=1)


def _power_of_two(widest: int) -> int:
    return 1 << widest.bit_length() - 1 if widest >= 4 else 1
