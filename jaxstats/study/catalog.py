"""Find the bundled studies. Light enough for the command line to import."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any

from jaxstats.runner.files import write_text

_PACKAGE = Path(__file__).parents[1]


def bundled() -> dict[str, Path]:
    """Return the bundled declarations by name."""
    # The wheel holds them inside the package, a checkout beside it.
    folder = _PACKAGE / "experiments"
    folder = folder if folder.is_dir() else _PACKAGE.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def locate(study: str | os.PathLike[str]) -> Path:
    """Return the file of a study given by name or path."""
    studies = bundled()
    if isinstance(study, str) and study in studies:
        return studies[study]
    if Path(study).is_file():
        return Path(study)
    close = difflib.get_close_matches(str(study), studies, 1)
    remedy = f"Did you mean {close[0]}?" if close else f"Bundled: {', '.join(studies)}."
    raise ValueError(f"{study} is neither a file nor a bundled study. {remedy}")


def write_template(path: Path) -> Path:
    """Write a commented declaration, with .toml added to a bare name, and return its path."""
    path = path if path.suffix else path.with_suffix(".toml")
    if path.exists():
        raise ValueError(f"{path} exists. Choose another name, or delete it.")
    write_text(path, Path(__file__).with_name("template.toml").read_text(encoding="utf-8"))
    return path


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a declaration."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None
