"""A Parquet file, or a folder of them, read in batches."""

import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from everyk.datasets import files
from everyk.datasets.table import Table
from everyk.errors import EverykError
from everyk.options.reading import Reading

BATCH_ROWS = 4096
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(location: str, reading: Reading) -> Table:
    with files.reading_errors(location):
        stream = ParquetStream(location)
    head = stream.rows(stream.names, 0, min(len(stream), BATCH_ROWS)) if len(stream) else pd.DataFrame()
    count = len(stream.lengths)
    return Table(location, head, stream=stream, layout=(f"Format: Parquet, {count} file{'s' * (count != 1)}",))


class ParquetStream:
    """A row group can outgrow the memory, so a cursor rests where the last slice ended and the next goes on from it."""

    def __init__(self, location: str) -> None:
        import pyarrow.parquet as pq

        self.location = location
        self.system, root = files.filesystem(location)
        paths = [root]
        if self.system.isdir(root):
            inside = [path for path in self.system.find(root) if not re.search("/[._][^/=]*(/|$)", path[len(root) :])]
            paths = [path for path in inside if path.lower().endswith((".parquet", ".pq", ".parq"))]
            paths.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
        if not paths:
            raise EverykError(f"{location} is a folder with no Parquet files and no Zarr array. Name a file in it.")

        self.partitions = {path: dict(re.findall("/([^/=]+)=([^/]*)(?=/)", path[len(root) :])) for path in paths}
        self.lengths: dict[str, list[int]] = {}
        self.names: list[str] = []
        for path in paths:
            with self.system.open(path) as file:
                part = pq.ParquetFile(file)
            self.lengths[path] = [part.metadata.row_group(at).num_rows for at in range(part.num_row_groups)]
            stored = [name for name in part.schema_arrow.names if not name.startswith("__index_level_")]
            names = [*stored, *(name for name in self.partitions[path] if name not in stored)]
            self.names = self.names or names
            if set(names) != set(self.names):
                raise EverykError(f"{path} has other columns than {paths[0]}. Keep one table in the folder.")

        self._lock = threading.Lock()
        self._cursor: Iterator[tuple[int, Any]] = iter(())
        self._held: tuple[int, Any] | None = None

    def __len__(self) -> int:
        return sum(map(sum, self.lengths.values()))

    def pieces(self, name: str) -> Iterator[pd.Series]:
        with files.reading_errors(self.location):
            for first, batch in self._batches([name], 0, 64 * BATCH_ROWS):
                yield _frame(batch, first)[name]

    def rows(self, names: Sequence[str], start: int, stop: int) -> pd.DataFrame:
        with self._lock, files.reading_errors(self.location):
            held, self._held = self._held, None
            if held is None or held[1].column_names != list(names) or not 0 <= start - held[0] <= 16 * BATCH_ROWS:
                self._cursor = self._batches(names, start, BATCH_ROWS)
                held = next(self._cursor)
            parts = []
            while True:
                first, batch = held
                if first + len(batch) > start:
                    parts.append(batch[max(start - first, 0) : stop - first])
                if first + len(batch) >= stop:
                    break
                held = next(self._cursor)
            self._held = held
            return _frame(pa.concat_tables(parts, promote_options="permissive"), start)

    def _batches(self, names: Sequence[str], start: int, size: int) -> Iterator[tuple[int, Any]]:
        """Each batch with the number of its first row, from the row group that holds `start`."""
        import pyarrow.parquet as pq

        first = 0
        for path, lengths in self.lengths.items():
            if first + sum(lengths) <= start:
                first += sum(lengths)
                continue
            with self.system.open(path, cache_type="none") as file:
                part = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
                stored = sorted(set(names) & set(part.schema_arrow.names))
                for group, length in enumerate(lengths):
                    if first + length <= start:
                        first += length
                        continue
                    for batch in part.iter_batches(size, [group], stored, use_threads=False):
                        columns = dict(zip(batch.column_names, batch.columns, strict=True))
                        for name, value in self.partitions[path].items():
                            text = pa.scalar(None if value == NULL_PARTITION else unquote(value), pa.string())
                            columns.setdefault(name, pa.repeat(text, len(batch)))
                        yield first, pa.table({name: columns[name] for name in names})
                        first += len(batch)


def _frame(table: Any, first: int) -> pd.DataFrame:
    """As a DataFrame, in which lists keep their Arrow type, and integers stay integers even with nulls."""
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda kind: (
            pd.ArrowDtype(kind) if pa.types.is_nested(kind) or pa.types.is_integer(kind) else None
        ),
        date_as_object=False,
        use_threads=False,
    )
    return frame.set_axis(pd.RangeIndex(first, first + len(frame)))
