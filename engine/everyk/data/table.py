"""What every reader returns: the input's cells, before any column has a role or a kind."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Protocol

import pandas as pd

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data import limits
from everyk.data.notation import Notation
from everyk.errors import EverykError, suggest


class Stream(Protocol):
    """A table that stays on disk. Its frames are indexed by row number."""

    def __len__(self) -> int: ...

    def rows(self, names: Sequence[str], start: int, stop: int) -> pd.DataFrame: ...

    def pieces(self, name: str) -> Iterator[pd.Series]: ...


@dataclass(frozen=True)
class RawTable:
    source: str
    """What messages call the input."""
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The cells, indexed by row number. With `stream` only the first rows; with `array` only the other columns."""
    array: Matrix | None = None
    """The features, if they came as one array of numbers."""
    stream: Stream | None = None
    named: bool = True
    """False if the columns have only their positions for names."""
    tabular: bool = True
    lines: Array | None = None
    """The line of the file that holds each row."""
    trimmed: bool = False
    """Whether the cells came from text, and have lost the spaces around them."""
    sep: str | None = None
    """The separator of a text file."""
    notation: Notation | None = None
    as_written: Callable[[str], pd.Series] | None = None
    """A column as text again. A reader that has converted numbers gives this, and the `notation` that it went by."""
    layout: tuple[str, ...] = ()
    """The format, and what was detected of it."""
    notes: tuple[str, ...] = ()
    numbered_from: int | None = None
    """For a format that does not say how many columns there are: the number that it gives the first of `array`."""
    index: tuple[str, ...] = ()
    """The columns that the format marks as labelling the rows. They have no role, unless an option names them."""
    targets: tuple[str, ...] = ()
    """The columns that the format marks as the ones to predict."""

    def __post_init__(self) -> None:
        limits.check_columns(
            self.frame.shape[1] if self.array is None else self.array.shape[1], self.source, self.sparse
        )
        if not self.frame.columns.is_unique:
            name = Counter(self.names).most_common(1)[0][0]
            raise EverykError(f"{self.source} has several columns named {name!r}. Rename all but one.")

    def __len__(self) -> int:
        if self.array is not None:
            return self.array.shape[0]
        return len(self.frame if self.stream is None else self.stream)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    @cached_property
    def sparse(self) -> bool:
        """Whether the array or any column is."""
        return isinstance(self.array, SparseRows) or any(isinstance(each, pd.SparseDtype) for each in self.frame.dtypes)

    def column(self, name: str) -> pd.Series:
        """All of a column, with the spelling that a class, a category or an identifier needs."""
        if self.stream is not None:
            return pd.Series(pd.concat(self.stream.pieces(name)))
        cells = self.frame[name]
        if isinstance(cells.dtype, pd.SparseDtype):
            return pd.Series(cells.to_numpy(), name=name, dtype="category" if is_categorical(cells) else None)
        return self.as_written(name) if self.as_written and cells.dtype.kind == "f" else cells

    def find(self, name: str) -> str | None:
        """The column of that name, in whatever letter case."""
        if name in self.frame.columns:
            return name
        alike = [known for known in self.names if normalise_name(known) == normalise_name(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, option: str) -> str:
        if (found := self.find(name)) is None:
            hint = suggest(name, self.names) if self.names else "Give that column in a table under --labels."
            raise EverykError(f"{option}: {self.source} has no column {name!r}. {hint}")
        return found

    def find_all(self, names: Iterable[str]) -> set[str]:
        return {found for name in names if (found := self.find(name)) is not None}

    def where(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"row {row} (line {self.lines[row]})"


def is_categorical(cells: pd.Series) -> bool:
    """pandas has no sparse categoricals, so a sparse column that omits a word stands for one."""
    return (
        isinstance(cells.dtype.fill_value, str)
        if isinstance(cells.dtype, pd.SparseDtype)
        else cells.dtype == "category"
    )


@lru_cache(4)
def categorical(categories: tuple[str, ...]) -> pd.CategoricalDtype:
    """Thousands of columns may have the same categories."""
    return pd.CategoricalDtype(pd.Index(categories, dtype="str"))


def normalise_name(name: str) -> str:
    """A name without its letter case and spaces."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def positions(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(at) for at in range(count)]


def quote_few(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    shown = [repr(name if not isinstance(name, str) or len(name) <= 60 else f"{name[:57]}...") for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
