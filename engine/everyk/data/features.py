"""Putting a table's feature columns together as one matrix, which may be dense, sparse or streamed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from everyk.arrays import Array, Matrix, SparseRows, suits_kernels
from everyk.data import limits
from everyk.data.cells import DetectedFormats, ParsedColumn, Parser
from everyk.data.examples import Columns, Kind, NumberedColumns
from everyk.data.labels import count_names
from everyk.data.matrices import Streamed, is_sparse_enough
from everyk.data.missing import (
    find_codes_by_column,
    is_na_a_name,
    kept_values,
    matrix_without_codes,
    missing_codes_note,
)
from everyk.data.spellings import respell, spellings_note
from everyk.data.table import RawTable, Stream, is_categorical, numbered_names, quote_few
from everyk.errors import EverykError, option
from everyk.options.reading import Reading
from everyk.text import TEXT

if TYPE_CHECKING:
    from everyk.search.duplicates import Survey

BLOCK_ROWS, BLOCK_CELLS = 8192, 1 << 18
SAMPLE_CELLS, SAMPLE_ROWS, SAMPLE_COLUMNS, SAMPLE_RANGES = 1 << 19, 4096, 500, 8
"""A sample of a large table is a few ranges of rows, which are cheap to read from a stream."""
SURVEYED_CELLS = 1 << 25
"""Smaller arrays are read without importing Numba."""
FLOAT16_CODES, FLOAT32_CODES = 2**11, 2**24
"""The largest counts that these floats hold exactly."""


class Features:
    """The parsed feature columns of one table.

    `names` maps each feature's name to its column here, which a test set may spell otherwise. A test set also gets the
    training set's `kinds` of feature, its formats as a `fallback`, and its `known` categories.
    """

    def __init__(
        self,
        table: RawTable,
        names: Mapping[str, str],
        reading: Reading,
        kinds: Mapping[str, Kind] | None = None,
        fallback: DetectedFormats | None = None,
        known: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self.table, self.names = table, names
        self.parser = Parser(table, reading, fallback)
        self.parsed: dict[str, ParsedColumn] = {}
        """Each feature, parsed. For a stream this holds only the first rows or the distinct values."""
        self._kept, self._joined = kept_values(reading, table.frame.attrs), dict[str, dict[str, str]]()
        self._distinct: dict[str, pd.Index] = {}
        kind = {name: kinds[name] if kinds else None for name in names}
        cells = {name: table.frame[column] for name, column in names.items()}
        untyped = [name for name in names if not self._dtype_decides(cells[name], kind[name])]
        plain = self.parser.parse_together(cells[name] for name in untyped if kind[name] in (None, "numeric"))
        if table.stream is None:
            cells |= {name: table.column(names[name]) for name in untyped if names[name] not in plain}
        elif untyped:
            distinct_cells = _distinct_values(table.stream, [names[name] for name in untyped])
            for name, distinct in zip(untyped, distinct_cells, strict=True):
                self._distinct[name] = _as_index(distinct)
                cells[name] = distinct.astype("category") if cells[name].dtype == "category" else distinct
        for name, column in names.items():
            self.parsed[name] = plain.get(column) or self.parser.parse(cells[name], kind[name])
            if self.parsed[name].kind == "nominal":
                self.parsed[name] = self._settle_categories(name, cells[name], known.get(name) if known else None)

    def _settle_categories(self, name: str, cells: pd.Series, known: tuple[str, ...] | None) -> ParsedColumn:
        """Decide whether `NA` is a category of a nominal feature, and join the spellings of each category."""
        parsed, reading = self.parsed[name], self.parser.reading
        if parsed.lost_na and (is_na_a_name(parsed.categories) if known is None else "NA" in known):
            keeping = reading.model_copy(update={"keep_values": (*reading.keep_values, "NA")})
            note = f"Read 'NA' as a category in {{}}. If it means missing, give {option('na_values', 'NA', bare=True)}."
            parsed = replace(Parser(self.table, keeping).parse(cells, "nominal"), decisions=(*parsed.decisions, note))

        def count_rows() -> Mapping[str, int]:
            return count_names(self.table.column(self.names[name]), str.strip)

        names, is_declared = parsed.categories, is_categorical(cells)
        if not (joined := respell(names, count_rows, known, self._kept, is_declared)):
            return parsed
        self._joined[name], spelled = joined, [joined.get(each, each) for each in names]
        categories = tuple(sorted({*spelled}))
        lookup = np.append(pd.Index(categories).get_indexer(pd.Index(spelled)), -1).astype(np.int32)
        return replace(parsed, values=lookup[parsed.values], categories=categories)

    def _dtype_decides(self, cells: pd.Series, kind: Kind | None) -> bool:
        """Tell whether a column's type says all. If not, its kind and its categories depend on every cell."""
        is_number = cells.dtype.kind in "iufMm" and kind != "nominal" and cells.name not in self.parser.nominal
        return is_number or self.parser.holds_vectors(cells, kind) or isinstance(cells.dtype, pd.SparseDtype)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: parsed.kind for name, parsed in self.parsed.items()}

    @property
    def notes(self) -> list[str]:
        """A line for each choice that was made in reading the cells, which names all the columns that it concerns."""
        names = defaultdict(list)
        for name, parsed in self.parsed.items():
            for decision in parsed.decisions:
                names[decision].append(name)
        notes = [decision.replace("{}", quote_few(columns), 1) for decision, columns in names.items()]
        return notes + self.spelling_notes + ([missing_codes_note(self.missing_codes)] if self.missing_codes else [])

    @property
    def spelling_notes(self) -> list[str]:
        return [spellings_note(self._joined)] if self._joined else []

    @cached_property
    def survey(self) -> "Survey | None":
        """The survey of a large array that may hold missing codes. It shows those, and spares a study its own pass."""
        array: Any = self.table.array
        if not suits_kernels(array) or array.size < SURVEYED_CELLS or array.shape[1] > SAMPLE_COLUMNS:
            return None
        from everyk.search.duplicates import Survey

        return Survey.of(array)

    @cached_property
    def missing_codes(self) -> dict[str, tuple[float, ...]]:
        """The numbers, such as -999, that mean a missing value in each numeric feature of a training set.

        Wide or sparse rows are left alone, and so is a square matrix, which may hold distances.
        """
        table = self.table
        width = len(self.parsed) if table.array is None else table.array.shape[1]
        if table.is_sparse or width > SAMPLE_COLUMNS or width == len(table):
            return {}
        names = [name for name, kind in self.kinds.items() if kind == "numeric"]
        if not (names := names if table.array is None else [*table.array_names] or numbered_names(width)):
            return {}

        def blocks(chosen: Any) -> Iterator[Array]:
            step, picked = max(BLOCK_ROWS, SAMPLE_CELLS // width), np.array(names)[chosen].tolist()
            step = len(table) if isinstance(table.array, np.ndarray) else step
            for start in range(0, len(table), step):
                stop = min(start + step, len(table))
                if table.array is None:
                    yield np.vstack([parsed.values for parsed in self.rows(start, stop, picked).values()]).T
                else:
                    yield table.array[start:stop][:, chosen]

        found = find_codes_by_column(blocks, len(table), self._kept, self.survey.extent if self.survey else None)
        return {names[at]: codes for at, codes in found.items()}

    def sample(self) -> tuple[Array, Array]:
        """Return the numbers of some rows, and their values in some of the features. A small table is taken whole."""
        array, length, names = self.table.array, len(self.table), list(self.parsed)[:SAMPLE_COLUMNS]
        width = sum(self.parsed[name].values[:1].size for name in names) if array is None else array.shape[1]
        size = max(SAMPLE_CELLS // max(width, 1), SAMPLE_ROWS) // SAMPLE_RANGES
        starts = np.linspace(0, length - size, SAMPLE_RANGES, dtype=int).tolist()
        ranges = [(start, start + size) for start in starts] if size * SAMPLE_RANGES < length else [(0, length)]

        def read(start: int, stop: int) -> Array:
            if array is None:
                values = np.column_stack([parsed.values for parsed in self.rows(start, stop, names).values()])
            elif isinstance(values := array[start:stop], SparseRows):  # Its columns are folded onto a few.
                values = replace(values, column=values.column % SAMPLE_COLUMNS, width=SAMPLE_COLUMNS).csr().toarray()
            return np.array(values[:, :: (values.shape[1] - 1) // SAMPLE_COLUMNS + 1 or 1])

        return np.concatenate([np.arange(*each) for each in ranges]), np.concatenate([read(*each) for each in ranges])

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        return {name: parsed.categories for name, parsed in self.parsed.items() if parsed.kind == "nominal"}

    def without(self, names: Collection[str]) -> "Features":
        """Return the other features."""
        rest = copy(self)
        rest.names = {name: column for name, column in self.names.items() if name not in names}
        rest.parsed = {name: self.parsed[name] for name in rest.names}
        return rest

    def columns(self, *others: "Features") -> Columns:
        """Return the matrix's columns. The nominal ones list the categories of `others`, such as a test set, too."""
        table = self.table
        if isinstance(table.array, SparseRows):
            tables = [table, *(other.table for other in others)]
            return Columns(table.array_names or _numbered_columns(tables), {}, table.tabular)
        if table.array is not None:
            names = table.array_names or tuple(numbered_names(table.array.shape[1]))
            return Columns(names, {}, table.tabular, missing_codes=self._codes_by_position(names))
        numeric: list[str] = []
        nominal = {}
        for name, parsed in self.parsed.items():
            if parsed.kind == "nominal":
                categories = {*parsed.categories}.union(*(other.parsed[name].categories for other in others))
                nominal[name] = tuple(sorted(categories))
            else:
                numeric += matrix_names(name, parsed)
        limits.check_columns(len(numeric) + len(nominal), self.table.source, self.table.is_sparse)
        tabular = self.table.tabular and {*self.kinds.values()} != {"vector"}
        omitted = tuple(_omitted_code(self.parsed[name], known) for name, known in nominal.items())
        codes = self._codes_by_position(numeric)
        return Columns(tuple(numeric), nominal, tabular, self.kinds, omitted, self.parser.latest_years, codes)

    def _codes_by_position(self, numeric: Sequence[str]) -> dict[int, tuple[float, ...]]:
        return {numeric.index(name): codes for name, codes in self.missing_codes.items()}

    def matrix(self, columns: Columns) -> Matrix:
        """Return all the rows, laid out as `columns`."""
        return matrix_without_codes(self._matrix(columns), columns.missing_codes)

    def _matrix(self, columns: Columns) -> Matrix:
        table, array, stream = self.table, self.table.array, self.table.stream
        numbered = columns.numeric
        if isinstance(array, SparseRows) and isinstance(numbered, NumberedColumns) and numbered.spans_files:
            shift = (table.numbered_from or 0) - numbered.numbers.start
            return replace(array, column=array.column + np.int32(shift), width=len(numbered))
        widths = (len(matrix_names(name, parsed)) for name, parsed in self.parsed.items())
        width = sum(widths) if array is None else array.shape[1]
        if width != len(columns.names):
            raise EverykError(f"{table.source} has {width} features, but the training set has {len(columns.names)}.")
        if array is not None:
            return array

        recode = {name: _recoding(self.parsed[name].categories, known) for name, known in columns.nominal.items()}
        numeric = [name for name in self.parsed if name not in recode]
        dtype = _matrix_dtype([self.parsed[name] for name in numeric], columns)

        def assemble(parsed: Mapping[str, ParsedColumn], length: int) -> Array:
            matrix = np.empty((length, width), dtype)
            # Columns are turned into rows a block at a time, which stays in the cache.
            for start in range(0, length, BLOCK_ROWS):
                rows = slice(start, start + BLOCK_ROWS)
                pieces = [parsed[name].values[rows].T for name in numeric]
                pieces += [recode[name][parsed[name].values[rows]] for name in recode]
                matrix[rows] = np.vstack(pieces, dtype=dtype).T
            return matrix

        if stream is not None:
            shape = (len(stream), width)
            return Streamed(shape, dtype, lambda start, stop: assemble(self.rows(start, stop), stop - start))
        if not table.is_sparse:
            return assemble(self.parsed, len(table))
        recoded = (
            replace(self.parsed[name], values=(recode[name] - omitted)[self.parsed[name].values])
            for name, omitted in zip(recode, columns.omitted or [0] * len(recode), strict=True)
        )
        if rows := _sparse_matrix([*(self.parsed[name] for name in numeric), *recoded], len(table), dtype):
            return rows
        limits.check_columns(width, table.source)
        return assemble(self.rows(0, len(table)), len(table))

    def rows(self, start: int, stop: int, names: Sequence[str] | None = None) -> dict[str, ParsedColumn]:
        """Return the values of all or some features in a range of rows. Their `missing_codes` are still numbers."""
        chosen = {name: self.parsed[name] for name in names or self.parsed}
        if self.table.stream is None:
            return {name: parsed.rows(start, stop) for name, parsed in chosen.items()}
        frame = self.table.stream.rows([self.names[name] for name in chosen], start, stop)
        sliced = {}
        for name, parsed in chosen.items():
            cells = frame[self.names[name]]
            if name in self._distinct:
                sliced[name] = replace(parsed, values=parsed.values[self._distinct[name].get_indexer(_as_index(cells))])
            else:
                sliced[name] = self.parser.parse(cells, parsed.kind)
        return sliced


def matrix_names(name: str, parsed: ParsedColumn) -> Sequence[str]:
    """Return the names of the matrix's columns that a feature fills. A vector fills several."""
    return [f"{name}[{at}]" for at in range(parsed.values.shape[1])] if parsed.kind == "vector" else [name]


def _matrix_dtype(numeric: Sequence[ParsedColumn], columns: Columns) -> np.dtype[Any]:
    """Return the narrowest float that holds the numbers and the codes. Codes alone get at least float32."""
    levels = max(map(len, columns.nominal.values()), default=0)
    for_codes = "f2" if numeric and levels <= FLOAT16_CODES else "f4"
    if levels > FLOAT32_CODES:
        for_codes = "f8"
    return np.result_type(for_codes, *{column.values.dtype for column in numeric})


def _recoding(categories: tuple[str, ...], known: tuple[str, ...]) -> Array:
    """Return the position of each category among the `known` ones, and then NaN, which the code -1 picks."""
    if categories == known:
        return np.append(np.arange(len(known)), np.nan)
    return np.append(pd.Index(known, dtype=TEXT).get_indexer(pd.Index(categories)), np.nan)


def _distinct_values(stream: Stream, columns: list[str]) -> list[pd.Series]:
    """Return the distinct values of each of these columns, from one pass over a stream."""
    by_column: list[list[pd.Series]] = [[] for _ in columns]
    step = max(BLOCK_ROWS, BLOCK_CELLS // len(columns))
    for start in range(0, len(stream), step):
        frame = stream.rows(columns, start, min(start + step, len(stream)))
        for pieces, column in zip(by_column, columns, strict=True):
            pieces.append(frame[column].drop_duplicates())
            if len(pieces) > 8 and sum(map(len, pieces[1:])) >= len(pieces[0]):
                pieces[:] = [pd.concat(pieces).drop_duplicates()]
    return [pd.concat(pieces).drop_duplicates() for pieces in by_column]


def _as_index(cells: pd.Series) -> pd.Index:
    """Return the cells as an index with None for every null, whose spelling otherwise depends on the batch."""
    index: pd.Index = pd.Index(cells.astype(object).where(cells.notna(), None), dtype=object)
    return index


def _numbered_columns(tables: list[RawTable]) -> NumberedColumns:
    """Return the columns of the first table's array. Files that state no width get all that any of them uses."""
    spans_files = all(table.numbered_from is not None for table in tables)
    spans = [(table.numbered_from or 0, table.array.shape[1]) for table in tables if table.array is not None]
    spans = spans if spans_files else spans[:1]
    numbers = range(min(first for first, _ in spans), max(first + width for first, width in spans))
    return NumberedColumns(numbers, spans_files)


def _omitted_code(parsed: ParsedColumn, known: tuple[str, ...]) -> int:
    """Return the position in `known` of the category that a sparse column omits, or 0 if it omits none."""
    if parsed.stored_rows is None or parsed.values[-1] < 0:
        return 0
    return known.index(parsed.categories[parsed.values[-1]])


def _sparse_matrix(columns: Sequence[ParsedColumn], rows: int, dtype: Any) -> SparseRows | None:
    """Put columns of numbers side by side. Return None if too many cells are stored, or stand for something but 0."""
    omit_zeros = [column.stored_rows is not None and column.values[-1] == 0 for column in columns]
    widths = [column.values[0].size for column in columns]
    stored = sum(
        len(column.values) if omits else rows * width
        for column, omits, width in zip(columns, omit_zeros, widths, strict=True)
    )
    if not is_sparse_enough(stored, rows, sum(widths)):
        return None

    def entries() -> Iterator[tuple[Any, Array]]:
        for column, omits in zip(columns, omit_zeros, strict=True):
            if omits:
                yield column.stored_rows, column.values[:-1]
            else:
                yield from ((np.arange(rows), values) for values in np.atleast_2d(column.rows(0, rows).values.T))

    row, value = zip(*entries(), strict=True)
    start = np.cumsum([0, *map(len, row)])
    by_column = csc_array((np.concatenate(value, dtype=float), np.concatenate(row), start), (rows, len(row)))
    return SparseRows.of(by_column, dtype)
