"""The names of a study's stored chunks."""


def group_name(condition: int) -> str:
    """Name the chunks of a condition, counted from 1 as in the tables."""
    return f"condition-{condition + 1}"


def chunk_name(condition: int, start: int, stop: int) -> tuple[str, str]:
    """Return a chunk's group and name."""
    return group_name(condition), f"{start:010}-{stop:010}"


def chunk_range(name: str) -> tuple[int, int]:
    """Return the first replicate of a chunk, and the one after its last."""
    start, stop = map(int, name.split("-"))
    return start, stop
