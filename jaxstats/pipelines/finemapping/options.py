"""What the user asks of a fine-mapping run."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from jaxstats.api.arrays import require_number
from jaxstats.core.ibss.options import SusieKeywords
from jaxstats.io.streams import Name

_PATHS = "sumstats ld_variants keep phenotypes covariates prior_weights annotations".split()
_PATHS += ["residual_correlation"]
_RULES: dict[str, tuple[Callable[[float], bool], str]] = {
    "n": (lambda x: 2 < x < 1e12, "more than 2"),
    "panel_size": (lambda x: x > 2, "more than 2"),
    "autosomes": (lambda x: x in range(1, 96), "from 1 to 95"),
    "window": (lambda x: 0 <= x < 2**32, "a number of base pairs"),
    "p_threshold": (lambda x: 0 < x < 1, "between 0 and 1"),
    "mac": (lambda x: 0 <= x < 1e12, "0 or more"),
    "maf": (lambda x: 0 <= x < 0.5, "at least 0 and below 0.5"),
    "effects": (lambda x: 1 <= x <= 1000, "from 1 to 1,000"),
    "coverage": (lambda x: 0 < x < 1, "between 0 and 1, such as 0.95"),
    "min_purity": (lambda x: 0 <= x <= 1, "from 0 to 1"),
}
_NEEDS = {
    "sumstats": ("ld", "n", "column", "panel_size", "p_threshold"),
    "ld": ("ld_variants", "ld_allele"),
    "genotypes": ("keep", "mac", "maf"),
    "phenotypes": ("covariates", "denoise", "family"),
}
_TOLERANCE = 1e-6  # with σ² estimated, the usual 1e-4 leaves PIPs 0.002 from their limit


class FinemapKeywords(TypedDict, total=False):
    """`FinemapOptions` as a caller may write them. `finemap` explains each."""

    sumstats: Name | Sequence[Name] | None
    joint: Literal["ancestries", "traits"] | None
    residual_correlation: Name | None
    column: Mapping[str, str] | None
    n: float | Sequence[float] | None
    ld: Name | Sequence[Name] | None
    ld_variants: Name | Sequence[Name] | None
    ld_allele: Literal["ref", "alt", "major", "minor"] | None
    panel_size: float | Sequence[float] | None
    genotypes: Name | Sequence[Name] | None
    keep: Name | Sequence[Name] | None
    autosomes: int | None
    phenotypes: Name | None
    covariates: Name | None
    trait: str | Sequence[str] | None
    denoise: bool
    regions: Name | None
    window: int | None
    p_threshold: float | None
    prior_weights: Name | None
    annotations: Name | None
    mac: float | None
    maf: float
    family: Literal["gaussian", "binomial"] | None
    effects: int | None
    coverage: float
    min_purity: float


@dataclasses.dataclass(frozen=True)
class FinemapOptions:
    """The options that the results depend on: checked, and with absolute paths.

    A joint run has one of these for each file of statistics.
    """

    sumstats: Path | None = None
    joint: str | None = None
    residual_correlation: Path | None = None
    column: Mapping[str, str] | None = None
    n: float | None = None
    ld: Sequence[Path] | None = None
    ld_variants: Path | None = None
    ld_allele: str | None = None
    panel_size: float | None = None
    genotypes: Sequence[Path] | None = None
    keep: Path | None = None
    autosomes: int | None = None
    phenotypes: Path | None = None
    covariates: Path | None = None
    trait: Sequence[str] | None = None
    denoise: bool = False
    regions: str | None = None
    window: int | None = None
    p_threshold: float | None = None
    prior_weights: Path | None = None
    annotations: Path | None = None
    mac: float | None = None
    maf: float = 0
    family: str | None = None
    effects: int | None = None
    coverage: float = 0.95
    min_purity: float = 0.5

    @classmethod
    def of(cls, keywords: FinemapKeywords) -> "FinemapOptions":
        """Check what a caller wrote."""
        given: dict[str, Any] = {k: value for k, value in keywords.items() if value is not None}
        for name, value in given.items():
            several = [value] if isinstance(value, str | os.PathLike) else value
            if name in _PATHS:
                given[name] = Path(value).absolute()
            elif name in ("ld", "genotypes"):
                given[name] = list(dict.fromkeys(Path(each).absolute() for each in several)) or None
            elif name == "trait":
                given[name] = list(several) or None
            elif name == "regions":
                given[name] = os.fspath(value)
        return cls(**given)

    def __post_init__(self) -> None:
        self._check_inputs()
        for name, (holds, wanted) in _RULES.items():
            if (value := getattr(self, name)) is not None:
                require_number(flag(name), value, holds, wanted)

    @property
    def susie_options(self) -> SusieKeywords:
        """The keywords of every fit."""
        chosen = SusieKeywords(coverage=self.coverage, min_abs_corr=self.min_purity)
        if self.effects:
            chosen["L"] = self.effects
        if self.phenotypes:
            chosen["tol"] = _TOLERANCE
        return chosen

    def described(self) -> list[tuple[str, str]]:
        """Return each flag that is in effect, with its value as text."""
        described = []
        for name, value in dataclasses.asdict(self).items():
            if isinstance(value, dict):
                value = [f"{role}={column}" for role, column in value.items()]
            for each in value if isinstance(value, list) else [value]:
                if each is not None and each is not False:
                    described.append((flag(name), "" if each is True else str(each)))
        return described

    def refuse_window(self, why: str, names: Sequence[str] = ("window", "p_threshold")) -> None:
        """Refuse the options for finding loci, where the loci are known."""
        if stray := [name for name in names if getattr(self, name) is not None]:
            raise ValueError(f"{flag(stray[0])} has no use with {why}. Leave it out.")

    def _check_inputs(self) -> None:
        if bool(self.sumstats) == bool(self.phenotypes) or bool(self.ld) == bool(self.genotypes):
            raise ValueError(
                "Pass --sumstats with either --ld or --genotypes, or --genotypes with --phenotypes."
            )
        for needed, names in _NEEDS.items():
            if not getattr(self, needed) and (stray := [n for n in names if getattr(self, n)]):
                raise ValueError(f"{flag(stray[0])} goes with {flag(needed)}. Leave it out.")
        if self.joint not in (None, "ancestries", "traits"):
            raise ValueError(f"--joint must be ancestries or traits, got {self.joint!r}.")
        if self.residual_correlation and self.joint != "traits":
            raise ValueError("--residual-correlation goes with --joint traits. Leave it out.")
        if self.joint and self.annotations:
            raise ValueError("--annotations does not go with --joint. Pass --prior-weights.")
        if self.family not in (None, "gaussian", "binomial"):
            raise ValueError(f"--family must be gaussian or binomial, got {self.family!r}.")
        if self.prior_weights and self.annotations:
            raise ValueError("Pass --prior-weights or --annotations, not both.")
        if self.ld:
            self.refuse_window("--ld")


def flag(name: str) -> str:
    """Return an option's name on the command line."""
    return f"--{name.replace('_', '-')}"
