"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator

Say = Callable[[str], None]  # tells the user how the input was understood


@contextlib.contextmanager
def progress_bar(title: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. By default it shows on a terminal or notebook."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if show is None:
        show = console.is_terminal or console.is_jupyter
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not show,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)
