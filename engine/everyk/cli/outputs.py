"""CSV files with a row for each example, written over nothing but an earlier one of their kind."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from everyk.cli import terminal
from everyk.errors import EverykError
from everyk.store.drafts import output_file

if TYPE_CHECKING:
    import pandas as pd

HEADERS = {
    "audit": rb"example,(label|target),suggested,score,.*,conflict",
    "explanation": rb"example,(id,)?(member,)?neighbour,(neighbour_id,)?(label|target),distance,weight(,differs)?",
    "list of rows to keep": rb"train_row,(id,)?label,value",
    "predictions": rb"example,(id,)?predicted,(.*,)?distance",
}
"""A file to which a user has added a column is theirs."""
ROWS = 100_000
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".feather", ".npy", ".npz", ".json", ".html", ".gz", ".zip")


def warn_of_file_name(store: str) -> None:
    """A store is a folder, whatever its name."""
    if store.lower().endswith((".csv", ".txt", *OTHER_FORMATS)):
        terminal.note(
            "Warning: --out names a Zarr store, which is a folder. For a file, run `everyk table` or `everyk report` "
            "on the store."
        )


def require_free(out: Path, kind: str, flag: str = "--out") -> None:
    """To be called before the work that fills `out`."""
    if out.is_file():
        with out.open("rb") as file:
            if re.fullmatch(rb"(%s\n)?" % HEADERS[kind], file.readline(1 << 24)):
                return
    if out.is_file() or out.is_dir():
        raise EverykError(f"{out} exists and holds no earlier {kind}, so it is left alone. Choose another {flag}.")
    if out.suffix.lower() in OTHER_FORMATS:
        terminal.note(f"Warning: {out} is written as CSV, whatever its name says. End the name in .csv.")
    out.parent.mkdir(parents=True, exist_ok=True)


def write(frame: "pd.DataFrame", out: Path) -> None:
    from everyk.render.formats import to_csv

    with output_file(out) as file:
        for start in range(0, len(frame), ROWS):
            file.write(to_csv(frame[start : start + ROWS], header=not start).encode())
