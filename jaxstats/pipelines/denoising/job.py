"""What the user asks of a denoising run, and what a table or a pixel file gives back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxstats.api.siblings.fit import HalfSiblingFit


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """Which columns of a table are what. Whatever is left out is worked out."""

    layout: str | None = None
    time: str | None = None
    series: str | None = None
    value: str | None = None
    keep: Sequence[str] = ()
    use: Sequence[str] = ()
    target: Sequence[str] = ()
    groups: str | None = None
    protect: Sequence[str] = ()
    covariates: Path | None = None
    errors: str | None = None
    shared: Sequence[str] = ()
    effects: Path | None = None
    factors: Path | None = None


@dataclasses.dataclass(frozen=True)
class PixelOptions:
    """Which pixels of a pixel file to use."""

    aperture: str | None = None
    margin: int | None = None


@dataclasses.dataclass(frozen=True)
class StarOptions:
    """Which of many stars are siblings."""

    min_distance: float | None = None  # in pixels


@dataclasses.dataclass(frozen=True)
class DenoiseJob:
    """One run."""

    sources: Sequence[Path]  # one table or pixel file, or many light curves
    out: Path
    plot: Path | None = None
    diagnostics: Path | None = None
    masks: Sequence[str] = ()
    table: TableOptions = TableOptions()
    pixels: PixelOptions = PixelOptions()
    model: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for `half_sibling`
    stars: StarOptions = StarOptions()
    quality_mask: int | None = None

    @property
    def source(self) -> Path:
        """The only input."""
        return self.sources[0]


@dataclasses.dataclass(frozen=True)
class Corrected:
    """A fit, and how to write it."""

    fit: "HalfSiblingFit[Any]"
    time: Any  # for the plot
    points: Any  # the labels of its rows
    write: Callable[[Path], None]


def given(options: Any) -> list[str]:
    """Return the flags of the options that were set."""
    names = [name for name, value in vars(options).items() if value not in (None, (), [])]
    return [f"--{name.replace('_', '-')}" for name in names]
