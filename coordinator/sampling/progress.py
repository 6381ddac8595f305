"""Reports a sampler's progress, to a bar or to the caller's function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: True for a bar on stderr, or a function that is told how many are done.
Progress = bool | Callable[[int], object]


@contextmanager
def counting(progress: Progress, what: str, total: int) -> Iterator[Callable[[int], object]]:
    if callable(progress):
        yield progress
    elif not progress:
        yield lambda done: None
    else:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(what, total=total)
            yield lambda done: bar.update(task, completed=done)
