"""One column's cells as numbers, dates, vectors or categories."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, islice
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.data import notation as dates
from everyk.data.examples import Kind
from everyk.data.matrices import float_type, is_raw
from everyk.data.notation import CODE, NUMBER_LIKE, Notation, as_lists, is_vector_text, is_vectors, missing_words
from everyk.data.table import RawTable, is_categorical, normalise_name, quote_few
from everyk.errors import EverykError
from everyk.options.reading import Reading

SAMPLE_CELLS, SAMPLE_ROWS, FIRST_CELLS = 50_000, 1000, 100
SHORT_ROWS = 2000
"""With fewer rows, the calls for each column take longer than its cells."""
_PLAIN = r"^-?(0|[1-9]\d*)([.,]\d+)?([eE][+-]?\d+)?$"
_TEXT = pd.api.types.pandas_dtype("str")
_NO_WORD = re.compile(f"{NUMBER_LIKE}|{dates.DATE_LIKE}", re.ASCII)


@dataclass(frozen=True)
class Parsed:
    kind: Kind
    values: Array
    """Floats, in two dimensions for vectors; or positions in `categories`, with -1 for a missing one."""
    categories: tuple[str, ...] = ()
    code: str | None = None
    """A cell such as `01067`, if one was read as a number."""
    lost_na: bool = False
    """Whether a category `NA` was taken for missing, with no option to say so."""
    stored: Array | None = None
    """Of a sparse column, the rising rows that have a value of their own. One last value is that of all other rows."""

    def rows(self, start: int, stop: int) -> "Parsed":
        """With a value for each row of a range."""
        if self.stored is None:
            return replace(self, values=self.values[start:stop])
        values, own = np.full(stop - start, self.values[-1]), slice(*np.searchsorted(self.stored, [start, stop]))
        values[self.stored[own] - start] = self.values[own]
        return replace(self, values=values, stored=None)


@dataclass(frozen=True)
class Habits:
    """The number and date formats that were detected in a file."""

    notation: Notation | None = None
    date_formats: dict[str, str] = field(default_factory=dict)
    """By the column's folded name."""


def as_text(value: Any) -> str:
    """A value as text, such that 1 and 1.0 are one category."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def _written(cells: pd.Series) -> pd.Series:
    if not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object).map(as_text, na_action="ignore")
    return cells if cells.dtype == _TEXT else cells.astype(_TEXT)


class Parser:
    """Reads the columns of one table, which share a way to write numbers. `usual` settles what they leave open."""

    def __init__(self, table: RawTable, reading: Reading, usual: Habits | None = None) -> None:
        self.table, self.reading, self.usual = table, reading, usual or Habits()
        self._date_formats: dict[str, str] = {}
        self.missing = missing_words(reading)
        self._missing = pa.array(self.missing, pa.large_string())
        self.nominal, self.numeric = table.find_all(reading.nominal), table.find_all(reading.numeric)

    @cached_property
    def notation(self) -> Notation:
        if self.table.notation:
            return self.table.notation
        frame = self.table.frame
        sample = frame.iloc[:: frame.size // SAMPLE_CELLS + 1]
        texts = [cells for name, cells in sample.items() if cells.dtype.kind in "OU" and name not in self.nominal]
        cells = (cell for column in texts if not self.holds_vectors(column) for cell in column.tolist())
        written = (cell for cell in cells if isinstance(cell, str))
        return Notation.shown_by(written, self.reading, self.table.sep, self.usual.notation)

    def habits_for(self, other: RawTable) -> Habits:
        """What the columns read so far say of another file. One with another separator has another origin."""
        if self.table.sep != other.sep:
            return Habits()
        return Habits(self.notation if other.sep else None, self._date_formats)

    @cached_property
    def missing_numbers(self) -> Array:
        return self.notation.numbers(pd.Series(self.reading.na_values, dtype="str"))

    def holds_vectors(self, cells: pd.Series, kind: Kind | None = None) -> bool:
        if kind == "vector" and cells.dtype == _TEXT:
            return True
        return is_vectors(cells) or (kind != "nominal" and cells.name not in self.nominal and is_vector_text(cells))

    def parse(self, cells: pd.Series, kind: Kind | None = None) -> Parsed:
        """Read `cells`, which are indexed by row number, as `kind` or else as what they show."""
        if cells.name in self.nominal:
            kind = "nominal"
        elif cells.name in self.numeric:
            kind = kind or "numeric"
        if isinstance(cells.dtype, pd.SparseDtype):
            return self._sparse(cells, kind)
        if self.holds_vectors(cells, kind):
            return Parsed("vector", self._vectors(cells))
        if cells.dtype == object:
            cells = cells.infer_objects()
        if cells.dtype.kind == "c":
            self._refuse(cells, "is a complex number. Split the column in two")
        if isinstance(cells.dtype, np.dtype) and is_raw(cells.dtype):
            self._refuse(cells, "is no number in NumPy. If it is bfloat16, convert the column to float32 or float16")
        if kind == "nominal" or (kind is None and (cells.dtype.kind == "b" or cells.dtype.name == "category")):
            return self._categories(cells)
        if cells.dtype.kind in "Mm":
            return Parsed("date", dates.days(cells))
        if cells.dtype.kind in "biuf":
            dtype = float_type(np.dtype(f"{cells.dtype.kind}{getattr(cells.dtype, 'itemsize', 8)}"))
            return self._numbers(cells.to_numpy(dtype, na_value=np.nan))
        written = _written(cells)
        if kind is None and (words := self._words(written)):
            return words
        parsed = self._from_text(written, kind)
        if kind is None and parsed.kind == "numeric":
            first = self._stripped(pa.array(written.array[:SAMPLE_ROWS]))
            codes = first.filter(pc.match_substring_regex(first, f"^(?:{CODE})$"))
            return replace(parsed, code=codes[0].as_py() if len(codes) else None)
        return parsed

    def plain_numbers(self, columns: Iterable[pd.Series]) -> dict[Hashable, Parsed]:
        """Those of a short table's text columns that hold plain numbers, by name. They are read as one long column."""
        texts = [cells for cells in columns if cells.dtype == _TEXT and cells.name not in self.nominal]
        if not texts or len(self.table) > SHORT_ROWS or self.table.stream is not None or self.reading.date_format:
            return {}
        held = pa.table({str(at): cells.array for at, cells in enumerate(texts)})
        text = self._stripped(pa.concat_arrays([chunk for column in held.columns for chunk in column.chunks]))
        fits = pc.match_substring_regex(text, _PLAIN).fill_null(True)
        plain = np.asarray(np.asarray(fits).reshape(len(texts), -1).all(axis=1))
        numbers = self.notation.plain(text.filter(plain.repeat(len(self.table)))) if plain.any() else None
        if numbers is None:
            return {}
        rows = numbers.reshape(-1, len(self.table))
        return {cells.name: self._numbers(own) for cells, own in zip(compress(texts, plain), rows, strict=True)}

    def _sparse(self, cells: pd.Series, kind: Kind | None) -> Parsed:
        """Numbers and categories are read in the rows that store them, and once for all the others."""
        array: Any = cells.array
        declared, letter, stored = is_categorical(cells), array.dtype.kind, array.sp_index.to_int_index().indices
        if len(stored) < len(cells) and (declared or letter in "biuf"):
            omitted = np.nan if pd.isna(array.fill_value) else np.array(array.fill_value, array.sp_values.dtype)
            values = np.append(array.sp_values, omitted)
            if kind == "nominal" or (kind is None and (declared or letter == "b")):
                return replace(self._categories(values, declared), stored=stored)
            if not declared:
                return replace(self._numbers(values.astype(float)), stored=stored)
        dense = self.table.column(str(cells.name))
        return self.parse(dense.astype(float) if letter in "iuf" and kind != "nominal" else dense, kind)

    def _words(self, cells: pd.Series) -> Parsed | None:
        """The categories of a column that has only words, which one pass over it can tell."""
        texts = (str(cell).strip() for cell in islice(cells.array, FIRST_CELLS))
        first = next((text for text in texts if text not in self.missing), "")
        if not first or _NO_WORD.fullmatch(first) or self.reading.date_format:
            return None
        parsed = self._categories(cells)
        return parsed if parsed.categories and not any(map(_NO_WORD.fullmatch, parsed.categories)) else None

    def _text(self, written: pd.Series) -> pd.Series:
        """The cells as text, stripped of spaces, and missing where a word means missing."""
        cells = pa.array(written.array)
        if (text := self._stripped(cells)) is cells:
            return written
        return pd.Series(pd.array(text, _TEXT), written.index, name=written.name)

    def _stripped(self, cells: Any) -> Any:
        """The same in Arrow, whose calls take a small part of the time of pandas' on the columns of a wide table."""
        text = cells if self.table.trimmed else pc.utf8_trim_whitespace(cells)
        missing = pc.is_in(text, self._missing)
        return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text

    def _numbers(self, values: Array) -> Parsed:
        if self.reading.na_values:
            values = np.where(np.isin(values, self.missing_numbers.astype(values.dtype)), np.nan, values)
        return Parsed("numeric", values)

    def _categories(self, cells: pd.Series | Array, declared: bool = False) -> Parsed:
        codes, distinct = pd.factorize(cells)
        names = list(map(as_text, distinct))
        # The categories of a Categorical were declared, so `?` or `NA` among them is meant.
        declared = declared or isinstance(cells.dtype, pd.CategoricalDtype)
        missing = {*(self.reading.na_values if declared else self.missing)}
        names = names if declared or self.table.trimmed else [name.strip() for name in names]
        place = {name: at for at, name in enumerate(sorted({*names} - missing))}
        lookup = np.array([*(place.get(name, -1) for name in names), -1], np.int32)
        lost_na = "NA" in missing and "NA" in names and "NA" not in self.reading.na_values
        return Parsed("nominal", lookup[codes], tuple(place), lost_na=lost_na)

    def _from_text(self, written: pd.Series, kind: Kind | None) -> Parsed:
        text = self._text(written)
        if kind is None and self._fits_date_format(text):
            kind = "date"
        if kind != "date" and (numbers := self.notation.plain(text)) is not None:
            return self._numbers(numbers)
        filled = text.dropna()
        distinct = filled.drop_duplicates()

        def mostly(pattern: str) -> bool:
            fits = distinct.str.fullmatch(pattern)
            return bool(fits.any() and (fits.mean() > 0.5 or filled.isin(distinct[fits]).mean() > 0.5))

        if kind == "date" or (kind is None and mostly(dates.DATE_LIKE)):
            return Parsed("date", self._dates(text))
        if kind is None and not mostly(NUMBER_LIKE):
            return self._categories(written)

        numbers = self.notation.numbers(text)
        unread = text[np.isnan(numbers)].dropna()
        if len(unclear := unread[unread.str.fullmatch(NUMBER_LIKE)]):
            self._refuse(
                unclear,
                "is not clearly one number. Say what its marks mean with --decimal or --thousands, "
                f"or give --nominal {text.name!r} if the column holds categories",
            )
        if len(unread) and text.name not in self.numeric:
            is_header = self.table.trimmed and int(unread.index[0]) < 5
            self._refuse(
                unread,
                f"is a word among numbers. If it means missing, give --na-values {quote_few(unread[:1])}; if the column "
                f"holds categories, --nominal {text.name!r}" + "; if the header is lower down, --skip-rows" * is_header,
            )
        return self._numbers(numbers)

    def _fits_date_format(self, text: pd.Series) -> bool:
        pattern = self.reading.date_format
        return pattern is not None and dates.readings(text.dropna().head(100), pattern)[pattern].notna().mean() > 0.5

    def _dates(self, text: pd.Series) -> Array:
        name, readings = normalise_name(str(text.name)), dates.readings(text, self.reading.date_format)
        if (usual := self.usual.date_formats.get(name)) in readings:
            readings = {usual: readings[usual]}
        (pattern, moments), *others = readings.items()
        if not others:
            self._date_formats[name] = pattern
        if len(unread := text[moments.isna()].dropna()):
            self._refuse(
                unread,
                "is not a date like the others. Give --date-format, --na-values if it means missing, "
                f"or --nominal {text.name!r}",
            )
        for other, rival in others:
            if len(differing := text[moments != rival].dropna()):
                self._refuse(differing, f"can be read two ways. Give --date-format {pattern!r} or {other!r}")
        return dates.days(moments)

    def _vectors(self, cells: pd.Series) -> Array:
        try:
            lists = as_lists(cells)
            flat = np.asarray(pc.list_flatten(lists))
        except pa.ArrowException:
            flat = np.array([None])
        if flat.dtype.kind not in "biuf":
            self._refuse(cells, f"is not a list of numbers. Leave the column out with --drop {cells.name!r}")
        lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
        width = len(next(iter(as_lists(self.table.frame[cells.name].dropna().head(1)).to_pylist()), None) or ())
        if len(wrong := cells[(lengths != width) | (lengths == 0)]):
            if isinstance(first := wrong.iloc[0], str) and "..." in first:
                self._refuse(wrong, "was shortened with `...` when it was saved. Save the vectors as Parquet or .npy")
            self._refuse(wrong, "is empty, or no list of as many numbers as the first. Mend that row")
        return flat.astype(float_type(flat.dtype), copy=False).reshape(len(cells), width)

    def _refuse(self, cells: pd.Series, complaint: str) -> NoReturn:
        """Raise for the first of `cells`."""
        place = f"{self.table.source}, column {cells.name!r}, {self.table.where(cells.index[0])}"
        raise EverykError(f"{place}: {quote_few([as_text(cells.iloc[0])])} {complaint}.")
