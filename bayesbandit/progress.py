"""Signs of life during long work, shown only to a person: in a terminal or a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_QUIET_SECONDS, _SECONDS_BETWEEN_UPDATES = 2.0, 0.5


class _Board:
    """All bars share one display, since two would write over each other."""

    display: Progress | None = None
    lock = threading.Lock()
    silent = False


@contextmanager
def bar(description: str, total: float | None, show: bool | None = None) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances the bar. `show` overrides the guess of whether anyone is watching."""
    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    if _Board.silent or not (watched if show is None else show):
        yield lambda amount: None
        return
    if console.is_jupyter:
        with _in_notebook(description, total) as advance:
            yield advance
        return
    with _Board.lock:
        display = _Board.display = _Board.display or _new_display(console, transient=watched)
        task = display.add_task(description, total=total)
        display.start()
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        with _Board.lock:
            if len(display.tasks) > 1:
                display.remove_task(task)
            else:
                _Board.display = None
                display.stop()


def _new_display(console: Console, transient: bool) -> Progress:
    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=transient)


@contextmanager
def _in_notebook(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """One line that is blanked afterwards, since a notebook would save every frame of a bar."""
    from IPython.display import DisplayHandle

    handle, lock = DisplayHandle(), threading.Lock()
    due, done, shown = time.monotonic() + (_QUIET_SECONDS if total else 0), 0.0, False

    def advance(amount: float) -> None:
        nonlocal due, done, shown
        with lock:
            done += amount
            if time.monotonic() >= due:
                text = f"{description}: {done / total:.0%}" if total else f"{description} ..."
                (handle.update if shown else handle.display)({"text/plain": text}, raw=True)
                due, shown = time.monotonic() + _SECONDS_BETWEEN_UPDATES, True

    advance(0)
    try:
        yield advance
    finally:
        if shown:
            handle.update({"text/plain": ""}, raw=True)


def status(description: str, shown: bool = True) -> AbstractContextManager[object]:
    """For work of unknown length."""
    return bar(description, None, None if shown else False)


def leave_to_parent() -> None:
    """In a forked process: show nothing, and write past the parent's display, whose lock may be held."""
    _Board.silent = True
    sys.stdout, sys.stderr = (getattr(own, "rich_proxied_file", own) for own in (sys.stdout, sys.stderr))
