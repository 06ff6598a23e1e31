"""The fast way through a large text file: Arrow converts the columns of numbers as it splits them, on all cores."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyk.data import files, limits
from everyk.data.numerals import CODE, NUMBER, Notation, missing_words
from everyk.data.readers.layout import TextLayout
from everyk.data.readers.splitting import is_filled, unpadded
from everyk.data.roles import TARGET_NAMES, named_roles
from everyk.data.table import folded, positions
from everyk.options.reading import Reading

LARGE_BYTES = 4 * 2**20
HEAD_BYTES = 4 * 2**20
BLOCK_BYTES = 4 * 2**20
WORDS = pa.dictionary(pa.int32(), pa.large_string())


def suits(location: str, reading: Reading) -> bool:
    """Whether this is a large local file that Arrow can map into memory and read as it is."""
    path = Path(location)
    is_plain = reading.encoding == "utf-8" and reading.sep != " " and path.suffix.lower() not in files.COMPRESSIONS
    # A date format may apply to bare digits, which would be taken for numbers here.
    if files.is_url(location) or not is_plain or reading.date_format:
        return False
    with files.reading_errors(location):
        size = path.stat().st_size
    limits.check_unpacked(size, location)
    return size >= LARGE_BYTES


class BulkFile:
    def __init__(self, location: str, layout: TextLayout, reading: Reading) -> None:
        self.location, self.layout = location, layout
        self.missing = missing_words(reading)
        names = filter(None, [*TARGET_NAMES, reading.target, *named_roles(reading).values(), *reading.nominal])
        self.spelled = {folded(name) for name in names}
        self.notation = Notation.shown_by({cell for row in layout.sample for cell in row.cells}, reading, layout.sep)

    def columns(self) -> list[Any] | None:
        """Each column as floats or as text; None if a line is irregular or a number is not plain."""
        number = re.compile(f"(?!{CODE}$)" + NUMBER.replace(r"\.", re.escape(self.notation.decimal)))
        rows = [row.cells for row in self.layout.sample if len(row.cells) == self.layout.width]
        samples = [{*cells} - {*self.missing} for cells in zip(*rows, strict=True)]
        # A column that proves to hold names has to be read again for their spelling, so likely ones stay text.
        last = max((at for at, cells in enumerate(samples) if cells), default=0)
        names = {last, *(at for at, name in enumerate(self.layout.header) if folded(name) in self.spelled)}
        is_numbers = [
            at not in names and cells and all(map(number.fullmatch, cells)) for at, cells in enumerate(samples)
        ]
        try:
            table = self._read({at: pa.float64() if numbers else WORDS for at, numbers in enumerate(is_numbers)})
        except pa.ArrowInvalid:
            return None

        columns, empty = [], np.ones(len(table), bool)
        for column in table.columns:
            if column.type == WORDS:
                column = column.unify_dictionaries().combine_chunks()
                words = _tidied(column.dictionary)
                if pc.any(pc.match_substring_regex(words, "[\r\n]")).as_py():
                    return None
                column = words.take(column.indices)
            if empty.any():
                empty &= ~is_filled(column)
            columns.append(column)
        # As floats, a row of `?`, which has a number, looks like a row of separators, which has none.
        return None if empty.any() else columns

    def text(self, at: int) -> Any:
        return _tidied(self._read({at: pa.large_string()}).column(0))

    def _read(self, types: dict[int, Any]) -> Any:
        from pyarrow import csv as arrow

        layout = self.layout
        with pa.memory_map(self.location) as file:
            return arrow.read_csv(
                file,
                arrow.ReadOptions(
                    block_size=max(BLOCK_BYTES, 2048 * layout.width),
                    skip_rows=layout.above,
                    column_names=positions(layout.width),
                ),
                arrow.ParseOptions(delimiter=layout.sep),
                arrow.ConvertOptions(
                    column_types={str(at): kind for at, kind in types.items()},
                    include_columns=[str(at) for at in types],
                    null_values=self.missing,
                    decimal_point=self.notation.decimal,
                ),
            )


def _tidied(words: Any) -> Any:
    words = unpadded(words)
    if pc.all(pc.string_is_ascii(words)).as_py():
        return words
    return pa.array(map(files.plain_text, words.to_pylist()), pa.large_string())
