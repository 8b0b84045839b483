"""Name the file in whatever goes wrong while it is read."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn a fault in a file's content into a `ValueError`."""
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Check its ending, or save it so.") from None
    except (pa.ArrowException, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or not what its name says: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).rstrip('.')}.") from None


def reading(path: Path) -> contextlib.AbstractContextManager[None]:
    """Like `parsing`, for a file that is opened more than once, and so can't be a pipe."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Check the name.")
    return parsing(path)
