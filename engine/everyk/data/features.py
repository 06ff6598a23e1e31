"""A table's feature columns as one matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data import limits
from everyk.data.cells import Habits, Parsed, Parser
from everyk.data.examples import Columns, Kind, NumberedColumns
from everyk.data.matrices import Streamed, is_sparse_enough
from everyk.data.table import RawTable, Stream, positions
from everyk.errors import EverykError
from everyk.options.reading import Reading

BLOCK_ROWS, BLOCK_CELLS = 8192, 1 << 18
FLOAT16_CODES, FLOAT32_CODES = 2**11, 2**24
"""The largest counts that these floats hold exactly."""


class Features:
    """The feature columns of one table, each of a settled kind.

    `names` maps each feature's name to its column here, which a test set may spell otherwise.
    """

    def __init__(
        self,
        table: RawTable,
        names: Mapping[str, str],
        reading: Reading,
        kinds: Mapping[str, Kind] | None = None,
        usual: Habits | None = None,
    ) -> None:
        self.table, self.names = table, names
        self.parser = Parser(table, reading, usual)
        self.parsed: dict[str, Parsed] = {}
        """Each feature, parsed. For a stream this holds only the first rows or the distinct values."""
        self._distinct: dict[str, pd.Index] = {}
        given = {name: kinds[name] if kinds else None for name in names}
        cells = {name: table.frame[column] for name, column in names.items()}
        untyped = [name for name in names if not self._is_typed(cells[name], given[name])]
        ready = self.parser.plain_numbers(cells[name] for name in untyped if given[name] in (None, "numeric"))
        if table.stream is None:
            cells |= {name: table.column(names[name]) for name in untyped if names[name] not in ready}
        elif untyped:
            for name, distinct in zip(untyped, _distinct(table.stream, [names[name] for name in untyped]), strict=True):
                self._distinct[name] = pd.Index(_comparable(distinct), dtype=object)
                cells[name] = distinct.astype("category") if cells[name].dtype == "category" else distinct
        for name, column in names.items():
            self.parsed[name] = ready.get(column) or self.parser.parse(cells[name], given[name])

    def _is_typed(self, cells: pd.Series, kind: Kind | None) -> bool:
        """Whether a column's type says all. Of any other, the kind and the categories depend on every cell."""
        is_number = cells.dtype.kind in "iufMm" and kind != "nominal" and cells.name not in self.parser.nominal
        return is_number or self.parser.holds_vectors(cells, kind) or isinstance(cells.dtype, pd.SparseDtype)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: parsed.kind for name, parsed in self.parsed.items()}

    def columns(self, *others: "Features") -> Columns:
        """The matrix's columns, with the categories of `others` too."""
        if isinstance(self.table.array, SparseRows):
            return Columns(_numbered([self.table, *(other.table for other in others)]), {}, self.table.tabular)
        if self.table.array is not None:
            return Columns(tuple(positions(self.table.array.shape[1])), {}, self.table.tabular)
        numeric: list[str] = []
        nominal = {}
        for name, parsed in self.parsed.items():
            if parsed.kind == "nominal":
                nominal[name] = tuple(sorted({*parsed.categories}.union(*(o.parsed[name].categories for o in others))))
            else:
                numeric += parts(name, parsed)
        limits.check_columns(len(numeric) + len(nominal), self.table.source, self.table.sparse)
        tabular = self.table.tabular and {*self.kinds.values()} != {"vector"}
        omitted = tuple(_omitted(self.parsed[name], known) for name, known in nominal.items())
        return Columns(tuple(numeric), nominal, tabular, self.kinds, omitted)

    def matrix(self, columns: Columns) -> Matrix:
        """All the rows, laid out as `columns`."""
        array, stream = self.table.array, self.table.stream
        if isinstance(array, SparseRows) and isinstance(columns.numeric, NumberedColumns) and columns.numeric.stretched:
            shift = (self.table.numbered_from or 0) - columns.numeric.numbers.start
            return replace(array, column=array.column + np.int32(shift), width=len(columns.numeric))
        widths = (len(parts(name, parsed)) for name, parsed in self.parsed.items())
        width = sum(widths) if array is None else array.shape[1]
        if width != len(columns.names):
            raise EverykError(
                f"{self.table.source} has {width} features, but the training set has {len(columns.names)}."
            )
        if array is not None:
            return array

        recode = {name: _positions(self.parsed[name].categories, known) for name, known in columns.nominal.items()}
        numeric = [name for name in self.parsed if name not in recode]
        levels = max(map(len, columns.nominal.values()), default=0)
        codes = "f8" if levels > FLOAT32_CODES else "f4" if levels > FLOAT16_CODES or not numeric else "f2"
        dtype = np.result_type(codes, *{self.parsed[name].values.dtype for name in numeric})

        def assemble(parsed: Mapping[str, Parsed], length: int) -> Array:
            matrix = np.empty((length, width), dtype)
            # Columns are turned into rows a block at a time, which stays in the cache.
            for start in range(0, length, BLOCK_ROWS):
                rows = slice(start, start + BLOCK_ROWS)
                pieces = [parsed[name].values[rows].T for name in numeric]
                pieces += [recode[name][parsed[name].values[rows]] for name in recode]
                matrix[rows] = np.vstack(pieces, dtype=dtype).T
            return matrix

        if stream is None and self.table.sparse:
            recoded = (
                replace(self.parsed[name], values=(recode[name] - omitted)[self.parsed[name].values])
                for name, omitted in zip(recode, columns.omitted or [0] * len(recode), strict=True)
            )
            if rows := sparse_columns([*(self.parsed[name] for name in numeric), *recoded], len(self.table), dtype):
                return rows
            limits.check_columns(width, self.table.source)
        if stream is None:
            return assemble(self.rows(0, len(self.table)) if self.table.sparse else self.parsed, len(self.table))
        return Streamed((len(stream), width), dtype, lambda start, stop: assemble(self.rows(start, stop), stop - start))

    def rows(self, start: int, stop: int) -> dict[str, Parsed]:
        """Each feature's values in a range of rows."""
        if self.table.stream is None:
            return {name: parsed.rows(start, stop) for name, parsed in self.parsed.items()}
        frame = self.table.stream.rows(list(self.names.values()), start, stop)
        found = {}
        for name, parsed in self.parsed.items():
            cells = frame[self.names[name]]
            if name in self._distinct:
                found[name] = replace(
                    parsed,
                    values=parsed.values[self._distinct[name].get_indexer(pd.Index(_comparable(cells), dtype=object))],
                )
            else:
                found[name] = self.parser.parse(cells, parsed.kind)
        return found


def _distinct(stream: Stream, columns: list[str]) -> list[pd.Series]:
    """The different values of each of these columns, from one pass over a stream."""
    found: list[list[pd.Series]] = [[] for _ in columns]
    step = max(BLOCK_ROWS, BLOCK_CELLS // len(columns))
    for start in range(0, len(stream), step):
        frame = stream.rows(columns, start, min(start + step, len(stream)))
        for pieces, column in zip(found, columns, strict=True):
            pieces.append(frame[column].drop_duplicates())
            if len(pieces) > 8 and sum(map(len, pieces[1:])) >= len(pieces[0]):
                pieces[:] = [pd.concat(pieces).drop_duplicates()]
    return [pd.concat(pieces).drop_duplicates() for pieces in found]


def parts(name: str, parsed: Parsed) -> Sequence[str]:
    """The names of the matrix's columns that a feature fills."""
    return [f"{name}[{at}]" for at in range(parsed.values.shape[1])] if parsed.kind == "vector" else [name]


def _numbered(tables: list[RawTable]) -> NumberedColumns:
    """The columns of the first table's array. Files that do not say how many they have get all that any uses."""
    arrays = [(table.numbered_from or 0, table.array.shape[1]) for table in tables if table.array is not None]
    stretched = all(table.numbered_from is not None for table in tables)
    firsts, stops = zip(*((first, first + width) for first, width in arrays[: None if stretched else 1]), strict=True)
    return NumberedColumns(range(min(firsts), max(stops)), stretched)


def _positions(categories: tuple[str, ...], known: tuple[str, ...]) -> Array:
    """Of some categories among the known ones; and then NaN, for a missing one."""
    if categories == known:
        return np.append(np.arange(len(known)), np.nan)
    return np.append(pd.Index(known, dtype="str").get_indexer(pd.Index(categories)), np.nan)


def _omitted(parsed: Parsed, known: tuple[str, ...]) -> int:
    return 0 if parsed.stored is None or parsed.values[-1] < 0 else known.index(parsed.categories[parsed.values[-1]])


def _comparable(cells: pd.Series) -> pd.Series:
    """The cells with one spelling of a null, which depends otherwise on the batch."""
    return cells.astype(object).where(cells.notna(), None)


def sparse_columns(columns: Sequence[Parsed], rows: int, dtype: Any) -> SparseRows | None:
    """Columns of numbers side by side, unless too many of their cells are stored or stand for something but 0."""
    omit_zeros = [column.stored is not None and column.values[-1] == 0 for column in columns]
    widths = [column.values[0].size for column in columns]
    held = (len(each.values) if omits else rows * n for each, omits, n in zip(columns, omit_zeros, widths, strict=True))
    if not is_sparse_enough(sum(held), rows, sum(widths)):
        return None

    def entries() -> Iterator[tuple[Any, Array]]:
        for column, omits in zip(columns, omit_zeros, strict=True):
            if omits:
                yield column.stored, column.values[:-1]
            else:
                yield from ((np.arange(rows), values) for values in np.atleast_2d(column.rows(0, rows).values.T))

    row, value = zip(*entries(), strict=True)
    start = np.cumsum([0, *map(len, row)])
    by_column = csc_array((np.concatenate(value, dtype=float), np.concatenate(row), start), (rows, len(row)))
    return SparseRows.of(by_column, dtype)
