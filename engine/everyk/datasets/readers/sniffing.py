"""The separator and the header row of a text file, from DuckDB's sniffer."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}


class Dialect(NamedTuple):
    sep: str
    skipped: int
    header: bool
    width: int


def sniff(sample: str, **known: str | int | bool | None) -> Dialect:
    """What DuckDB makes of `sample`, given those of its CSV options that are `known`."""
    import duckdb

    options = {"quote": '"', "escape": '"', "comment": "", "max_line_size": 4 * len(sample) + 2**12}
    options |= {name: value for name, value in known.items() if value is not None}
    arguments = "".join(f", {name} = ${name}" for name in options)
    with TemporaryDirectory() as folder, duckdb.connect(config={**OFFLINE}) as database:
        path = Path(folder, "sample.csv")
        path.write_bytes(sample.encode())
        query = f"SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv($path{arguments})"
        try:
            return Dialect(*database.execute(query, {"path": str(path), **options}).fetchall()[0])
        except duckdb.Error:
            return Dialect(str(known.get("delim") or ","), 0, True, 1)


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
