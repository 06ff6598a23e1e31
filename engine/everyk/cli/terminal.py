"""What the terminal shows. Users' text can move no cursor and set no colour."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from everyk.errors import with_flags

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], with_flags(text))


def show(text: str) -> None:
    """Print a result."""
    click.echo(harmless(text))


def note(text: str) -> None:
    click.echo(harmless(text), err=True)


def complain(text: str) -> None:
    note(f"everyk: {text}")


class _Notes(logging.Handler):
    """Each note once, since several studies of one data set find the same things."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        about = f"{record.dataset}: " if hasattr(record, "dataset") else ""
        line = harmless(f"{about}{'Warning: ' * (record.levelno > logging.INFO)}{record.getMessage()}")
        if line not in self.said:
            self.said.add(line)
            print(line, file=sys.stderr)


@contextmanager
def notes() -> Iterator[None]:
    """Send everyk's notes and warnings to standard error."""
    log, handler = logging.getLogger("everyk"), _Notes()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. In a log, a line for each tenth of a run that has many parts to save."""
    if not sys.stderr.isatty():

        def line(done: int, total: int) -> None:
            if total >= 20 and 10 * done // total > 10 * (done - 1) // total:
                print(f"{done:,} of {total:,} parts done.", file=sys.stderr)

        yield line
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Searching", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
