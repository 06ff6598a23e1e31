"""What commands put out: results and notes on the terminal, and CSV files."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from everyk.errors import EverykError, with_flags

if TYPE_CHECKING:
    import pandas as pd

QUIET_SECONDS = 20.0
"""A log gets a line of progress this often, or after a tenth of the time so far if that is longer."""
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""The control characters other than the newline, and the marks that change the direction of text."""


def show(text: str) -> None:
    """Print a result on standard output."""
    click.echo(_printable(text))


def note(text: str) -> None:
    """Print a note or a warning on standard error."""
    click.echo(_printable(text), err=True)


def _printable(text: str) -> str:
    """Spell options as flags, and escape control characters, with which a user's data could steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], with_flags(text))


class _NoteHandler(logging.Handler):
    """Prints each note only once, since several studies of one data set find the same things."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.dataset}: " if hasattr(record, "dataset") else ""
        line = _printable(f"{prefix}{'Warning: ' * (record.levelno > logging.INFO)}{record.getMessage()}")
        if line not in self.printed:
            self.printed.add(line)
            print(line, file=sys.stderr)


@contextmanager
def printing_notes() -> Iterator[None]:
    """Send everyk's notes and warnings to standard error."""
    log, handler = logging.getLogger("everyk"), _NoteHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that shows progress: by a bar on a terminal, and else by lines for a log."""
    if not sys.stderr.isatty():
        with _progress_lines() as progress:
            yield progress
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Searching", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def _progress_lines() -> Iterator[Callable[[int, int], None]]:
    """Print a line for each tenth of many parts. Parts may be few and long, so print one by the clock as well."""
    start, ended, state = time.monotonic(), threading.Event(), "Working, with no parts done"

    def print_tenths(done: int, total: int) -> None:
        nonlocal state
        state = f"{done:,} of {total:,} parts done"
        if total >= 20 and 10 * done // total > 10 * (done - 1) // total:
            note(f"{state}.")

    def print_now_and_then() -> None:
        while not ended.wait(max(QUIET_SECONDS, (time.monotonic() - start) / 10)):
            note(f"{state} after {time.monotonic() - start:,.0f} s.")

    threading.Thread(target=print_now_and_then, name="everyk-progress", daemon=True).start()
    try:
        yield print_tenths
    finally:
        ended.set()


# CSV files

_HEADERS = {
    "audit": rb"example,(label|target),suggested,score,.*,conflict",
    "explanation": rb"example,(id,)?(member,)?neighbour,(neighbour_id,)?(label|target),distance,weight(,differs)?",
    "list of rows to keep": rb"train_row,(id,)?label,value",
    "predictions": rb"example,(id,)?predicted,(.*,)?distance",
}
"""The first line of each kind of file. A file to which a user has added a column does not match, and so is safe."""
_ROWS_AT_A_TIME = 100_000
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".feather", ".npy", ".npz", ".json", ".html", ".gz", ".zip")


def warn_of_file_name(store: str) -> None:
    """Warn if a store is named like a file, since it will be a folder all the same."""
    if store.lower().endswith((".csv", ".txt", *_OTHER_FORMATS)):
        note(
            "Warning: --out names a Zarr store, which is a folder. For a file, run `everyk table` or `everyk report` "
            "on the store."
        )


def require_free(out: Path, kind: str, flag: str = "--out") -> None:
    """Refuse to replace anything at `out` but an earlier file of this `kind`, and make its folder.

    A command calls this before its work, so that a refusal wastes none.
    """
    if out.is_file():
        with out.open("rb") as file:
            if re.fullmatch(rb"(%s\n)?" % _HEADERS[kind], file.readline(1 << 24)):
                return
    if out.is_file() or out.is_dir():
        raise EverykError(f"{out} exists and holds no earlier {kind}, so it is left alone. Choose another {flag}.")
    if out.suffix.lower() in _OTHER_FORMATS:
        note(f"Warning: {out} is written as CSV, whatever its name says. End the name in .csv.")
    out.parent.mkdir(parents=True, exist_ok=True)


def write_csv(frame: "pd.DataFrame", out: Path) -> None:
    """Write a frame to a file, which is replaced whole or not at all."""
    with csv_writer(out) as writer:
        writer.write(frame)


@dataclass
class CsvWriter:
    """Writes frames that have the same columns as one table."""

    put: Callable[[str], object]
    lines: int = 0

    def write(self, frame: "pd.DataFrame") -> None:
        from everyk.render.formats import to_csv

        for start in range(0, len(frame), _ROWS_AT_A_TIME):
            self.put(to_csv(frame[start : start + _ROWS_AT_A_TIME], header=not self.lines + start))
        self.lines += len(frame)


@contextmanager
def csv_writer(out: Path | None) -> Iterator[CsvWriter]:
    """Yield a writer to a file, which is replaced whole or not at all; or else to standard output."""
    from everyk.store.atomic import output_file

    if out is None:
        yield CsvWriter(lambda text: show(text.removesuffix("\n")))
        return
    with output_file(out) as file:
        yield CsvWriter(lambda text: file.write(text.encode()))
