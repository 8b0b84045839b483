"""Describe each argument once, and show it in the help of every function that takes it."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

_SECTION = re.compile(r"(?m)^(?:Args|Attributes):\n((?: {4}.*\n?)+)")
_ENTRY = re.compile(r"(?m)^ {4}\**(\w+): .*\n(?: {8}.*\n)*")


def explained_by[F: Callable[..., Any]](*sources: Any, keywords: Any = None) -> Callable[[F], F]:
    """Complete a docstring's `Args:` from those of other functions or classes.

    Args:
        *sources: Where to find the arguments that the docstring leaves out.
        keywords: A `TypedDict` of what the function's `**options` may hold.
    """

    def decorate(function: F) -> F:
        text = inspect.getdoc(function) or ""
        known: dict[str, str] = {}
        for source in (*reversed(sources), function):
            known |= entries(source)
        names = [*inspect.signature(function).parameters, *getattr(keywords, "__annotations__", ())]
        section = "Args:\n" + "".join(known[name] for name in dict.fromkeys(names) if name in known)
        if _SECTION.search(text):
            text = _SECTION.sub(lambda _: section, text, 1)
        else:
            summary, _, rest = text.partition("\n\n")
            text = f"{summary}\n\n{section}\n{rest}"
        function.__doc__ = textwrap.indent(text.rstrip(), "    ").lstrip()
        return function

    return decorate


def entries(described: Any) -> dict[str, str]:
    """Return the lines on each argument or attribute, by its name."""
    sections = "".join(_SECTION.findall(f"{inspect.getdoc(described)}\n"))
    return {found[1]: found[0] for found in _ENTRY.finditer(sections)}
