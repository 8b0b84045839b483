"""Which devices compute, in which precision and with which packages."""

import collections
import dataclasses
import functools
import importlib.metadata
import platform
from typing import Any

import jax

from jaxstats.runner.pool import core_count

PRECISIONS = ("float64", "float32")
_DECISIVE = ("jaxstats", "jax", "jaxlib")
_RECORDED = (*_DECISIVE, "numpy", "scipy", "optax", "pandas", "pyarrow")


@dataclasses.dataclass(frozen=True)
class Hardware:
    """What results can depend on, apart from their input."""

    device: str  # "cpu" or "gpu"
    precision: str
    model: str
    memory: int | None  # of one accelerator, in bytes
    versions: tuple[tuple[str, str], ...]

    @property
    def x64(self) -> bool:
        """Whether to compute in double precision."""
        return self.precision == "float64"

    @property
    def wants_batches(self) -> bool:
        """Whether fits should be run many at once."""
        return wants_batches(self.device)

    def identity(self) -> dict[str, Any]:
        """Return what must not change within a run."""
        versions = {f"{name} version": v for name, v in self.versions if name in _DECISIVE}
        return {"device": self.device, "precision": self.precision, **versions}

    def notes(self) -> dict[str, Any]:
        """Return the rest."""
        return {"device_model": self.model, "versions": dict(self.versions)}

    def require_here(self) -> None:
        """Refuse to work for a run that began with other packages."""
        here = find_hardware(self.device, self.precision)
        if here.identity() != self.identity():
            raise ValueError(
                f"{platform.node()} has {here.identity()}, but the run has {self.identity()}. "
                "Install the same versions on every worker."
            )


def local_devices(device: str | None) -> list[Any]:
    """Return this process's devices of a kind; by default its GPUs, if it has any."""
    if device not in (None, "cpu", "gpu"):
        raise ValueError(f'device must be "cpu" or "gpu", got {device!r}.')
    try:
        return list(jax.local_devices(backend=device))
    except RuntimeError:
        raise ValueError(
            "No GPU was found. Check that nvidia-smi lists one and that the cuda extra is "
            'installed (pip install ".[cuda]"), or ask for the cpu device.'
        ) from None


def current_device() -> Any:
    """Return the device on which this thread computes."""
    chosen = jax.config.jax_default_device
    return (
        jax.local_devices(backend=chosen)[0]
        if chosen is None or isinstance(chosen, str)
        else chosen
    )


def wants_batches(platform: str) -> bool:
    """`vmap` takes both sides of a branch and waits for the slowest fit, which a CPU feels."""
    return platform != "cpu"


def out_of_memory(error: Exception) -> bool:
    """Whether an error of JAX's says that a device could not allocate something."""
    return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()


def find_hardware(device: str | None = None, precision: str = "float64") -> Hardware:
    """Describe this process."""
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, got {precision!r}.")
    first = local_devices(device)[0]
    memory = None if first.platform == "cpu" else (first.memory_stats() or {}).get("bytes_limit")
    return Hardware(first.platform, precision, first.device_kind, memory, _versions())


def describe_machine() -> dict[str, str]:
    """Return what a bug report needs."""
    devices = collections.Counter(f"{d.platform} ({d.device_kind})" for d in local_devices(None))
    own = jax.dtypes.canonicalize_dtype(float)
    return dict(_versions()) | {
        "system": f"{platform.system()} {platform.machine()}, {core_count()} cores",
        "devices": ", ".join(f"{count} × {name}" for name, count in devices.items()),
        "precision": f"float64; jaxstats.core follows its inputs, by default {own}",
    }


@functools.cache
def _versions() -> tuple[tuple[str, str], ...]:
    packages = ((name, importlib.metadata.version(name)) for name in _RECORDED)
    return ("python", platform.python_version()), *packages
