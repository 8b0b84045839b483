"""What the user asks of a fine-mapping run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxstats.api.arrays import require_number

_PATHS = "sumstats ld ld_variants genotypes phenotypes covariates prior_weights annotations".split()
_RULES: dict[str, tuple[Callable[[float], bool], str]] = {
    "n": (lambda x: 2 < x < 1e12, "more than 2"),
    "panel_size": (lambda x: x > 2, "more than 2"),
    "window": (lambda x: 0 <= x < 2**32, "a number of base pairs"),
    "p_threshold": (lambda x: 0 < x < 1, "between 0 and 1"),
    "effects": (lambda x: 1 <= x <= 1000, "from 1 to 1,000"),
    "coverage": (lambda x: 0 < x < 1, "between 0 and 1, such as 0.95"),
    "min_purity": (lambda x: 0 <= x <= 1, "from 0 to 1"),
}
_NEEDS = {
    "sumstats": ("ld", "n", "column", "panel_size", "p_threshold"),
    "ld": ("ld_variants", "ld_allele", "panel_size"),
    "phenotypes": ("covariates", "trait", "denoise"),
}


@dataclasses.dataclass(frozen=True)
class Request:
    """The options of `jaxstats finemap` that the results depend on."""

    sumstats: Path | None = None
    column: Mapping[str, str] | None = None
    n: float | None = None
    ld: Path | None = None
    ld_variants: Path | None = None
    ld_allele: str | None = None
    panel_size: int | None = None
    genotypes: Path | None = None
    phenotypes: Path | None = None
    covariates: Path | None = None
    trait: Sequence[str] | None = None
    denoise: bool = False
    regions: str | None = None
    window: int | None = None
    p_threshold: float | None = None
    prior_weights: Path | None = None
    annotations: Path | None = None
    effects: int = 10
    coverage: float = 0.95
    min_purity: float = 0.5

    def __post_init__(self) -> None:
        for name in _PATHS:
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path).absolute())
        if isinstance(self.trait, str):
            object.__setattr__(self, "trait", [self.trait])
        self._check_inputs()
        for name, (holds, wanted) in _RULES.items():
            if (value := getattr(self, name)) is not None:
                require_number(flag(name), value, holds, wanted)

    @property
    def susie_options(self) -> dict[str, Any]:
        """The keywords of every fit."""
        return {
            "L": self.effects,
            "coverage": self.coverage,
            "min_abs_corr": self.min_purity,
            "max_iter": 1000,
        }

    def _check_inputs(self) -> None:
        if bool(self.sumstats) == bool(self.phenotypes) or bool(self.ld) == bool(self.genotypes):
            raise ValueError(
                "Pass --sumstats with either --ld or --genotypes, or --genotypes with --phenotypes."
            )
        for needed, names in _NEEDS.items():
            if not getattr(self, needed) and (stray := [n for n in names if getattr(self, n)]):
                raise ValueError(f"{flag(stray[0])} goes with {flag(needed)}. Leave it out.")
        if self.prior_weights and self.annotations:
            raise ValueError("Pass --prior-weights or --annotations, not both.")
        for name in ("window", "p_threshold"):
            if getattr(self, name) is not None and (self.regions or self.ld):
                raise ValueError(f"{flag(name)} has no use with --regions or --ld. Leave it out.")


def flag(name: str) -> str:
    """Return an option's name on the command line."""
    return f"--{name.replace('_', '-')}"
