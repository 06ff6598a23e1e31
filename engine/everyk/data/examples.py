"""Examples in the one form that studies take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data.matrices import Streamed, select_rows

Kind = Literal["numeric", "date", "vector", "nominal"]


@dataclass(frozen=True)
class NumberedColumns(Sequence[str]):
    """The names of columns that go by number. There may be too many to list."""

    numbers: range
    stretched: bool = False
    """Whether a file may end short of them, or begin after them."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return NumberedColumns(self.numbers[at]) if isinstance(at, slice) else str(self.numbers[at])


@dataclass(frozen=True)
class Columns:
    """What the columns of a matrix of features are: the numeric ones first, then the nominal ones."""

    numeric: Sequence[str]
    nominal: Mapping[str, tuple[str, ...]]
    """Each nominal column's categories, sorted by name. The matrix holds positions in these."""
    tabular: bool
    """Whether the columns have units of their own, as in a table, so that `scale=auto` means `minmax`."""
    kinds: Mapping[str, Kind] = field(default_factory=dict, compare=False)
    """The input's own columns in their order, by which a later batch is read. Empty for an array of numbers."""
    omitted: tuple[int, ...] = field(default=(), compare=False)
    """For each nominal column, the position of the category that sparse rows leave out. They count from that one."""

    @property
    def names(self) -> Sequence[str]:
        return (*self.numeric, *self.nominal) if self.nominal else self.numeric


@dataclass(frozen=True)
class Examples:
    """The rows of one input. A training set and its test set share their columns, class names, groups and times."""

    name: str
    values: Matrix
    """float16, float32 or float64, with NaN where a value is missing. It may be `SparseRows`."""
    columns: Columns
    row: Array
    """Each row's number in its input, from 0, rising. Rows without a label are left out."""
    label: Array
    """int32 positions in `class_names` or `numbers`; -1 throughout in a batch to predict, and without a target."""
    class_names: Array
    """Sorted, and as the user gave them: text as `text_array` makes it, integers, floats or booleans."""
    target: str
    roles: Mapping[str, Array] = field(default_factory=dict)
    """A value for each row, by the name of each role that the rows have, such as `group`."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the input was read."""
    warnings: tuple[str, ...] = ()
    """What may make the result misleading, each with its remedy."""
    unlabelled: int = 0
    """How many rows of the input were left out for having no target."""
    undated: int = 0
    """How many more were left out for having no time."""
    numbers: Array | None = None
    """In regression, the distinct targets as rising float64. `class_names` is then empty."""
    role_columns: Mapping[str, str] = field(default_factory=dict)
    """The name of the column that has each role, `target` among them."""

    def __len__(self) -> int:
        return len(self.row)

    @property
    def group(self) -> Array | None:
        """The rows' groups, as int32 codes from 0."""
        return self.roles.get("group")

    @property
    def id(self) -> Array | None:
        """The rows' identifiers, as text or integers."""
        return self.roles.get("id")

    @property
    def time(self) -> Array | None:
        """The int32 ranks of the rows' times. A row of a batch that has no time comes after all others."""
        return self.roles.get("time")

    @property
    def fold(self) -> Array | None:
        """The user's own folds, as int32 codes from 0. Only a training set has them."""
        return self.roles.get("fold")

    def with_roles(self, **changed: Array | None) -> "Examples":
        """Return the same rows with some roles added or replaced. None removes a role."""
        return replace(self, roles={role: own for role, own in {**self.roles, **changed}.items() if own is not None})

    def take(self, rows: Array, features: bool = True) -> "Examples":
        """Return the examples at some rising positions, with or without their features."""
        values = select_rows(self.values, rows) if features else np.empty((len(rows), 0))
        roles = {role: own[rows] for role, own in self.roles.items()}
        return replace(self, values=values, row=self.row[rows], label=self.label[rows], roles=roles)

    @property
    def target_kind(self) -> Literal["classes", "numbers", "none"]:
        return "numbers" if self.numbers is not None else "classes" if len(self.class_names) else "none"

    @property
    def label_count(self) -> int:
        """The values that `label` can take."""
        return len(self.class_names if self.numbers is None else self.numbers)


PIECE_CELLS = 1 << 20


def as_dense(examples: Examples) -> Examples:
    """Sparse rows as a stream, with their zeros."""
    rows, omitted = examples.values, _omitted(examples)
    if not isinstance(rows, SparseRows):
        return examples

    def read(start: int, stop: int) -> Array:
        values: Array = rows[start:stop].dense()
        values[:, rows.width - len(omitted) :] += omitted
        return values

    return replace(examples, values=Streamed(rows.shape, rows.dtype, read))


def as_sparse(examples: Examples) -> Examples:
    matrix, omitted = examples.values, _omitted(examples)
    if isinstance(matrix, SparseRows):
        return examples
    step, parts = PIECE_CELLS // matrix.shape[1] + 1, []
    for start in range(0, len(examples), step):
        values = np.array(matrix[start : start + step])
        values[:, matrix.shape[1] - len(omitted) :] -= omitted
        parts.append(SparseRows.of(values, matrix.dtype))
    return replace(examples, values=SparseRows.joined(parts))


def _omitted(examples: Examples) -> Array:
    return np.array(examples.columns.omitted, examples.values.dtype)


# JOINED Columns of yes and no, for the metrics that take numbers only.


NUMBER = {"false": 0, "true": 1, "0": 0, "1": 1}


def non_boolean_columns(examples: Examples) -> list[str]:
    """The nominal columns that have a category other than true and false, or 0 and 1."""
    return [name for name, known in examples.columns.nominal.items() if any(c.lower() not in NUMBER for c in known)]


def booleans_as_numbers(examples: Examples) -> Examples:
    """The examples with each nominal column as a numeric one of 0 and 1. All those must be flags."""
    columns, matrix = examples.columns, examples.values
    if not columns.nominal:
        return examples
    number = np.zeros((len(columns.nominal), max(map(len, columns.nominal.values())) + 1), matrix.dtype)
    for own, known in zip(number, columns.nominal.values(), strict=True):
        own[: len(known)], own[-1] = [NUMBER[category.lower()] for category in known], np.nan
    p = len(columns.numeric)

    def read(start: int, stop: int) -> Array:
        rows = np.array(matrix[start:stop])
        rows[:, p:] = number[np.arange(len(number)), np.nan_to_num(rows[:, p:], nan=-1).astype(np.int8)]
        return rows

    values: Matrix
    if isinstance(matrix, SparseRows):
        values = _sparse_numbers(matrix, number, np.array(columns.omitted))
    else:
        values = (
            read(0, len(examples)) if isinstance(matrix, np.ndarray) else Streamed(matrix.shape, matrix.dtype, read)
        )
    return replace(examples, values=values, columns=replace(columns, numeric=columns.names, nominal={}, omitted=()))


def _sparse_numbers(rows: SparseRows, number: Array, omitted: Array) -> SparseRows:
    """`number` is nominal column by code. A column that omits true has an entry in every row but the false ones."""
    p, value, usual = rows.width - len(number), rows.value.copy(), number[np.arange(len(number)), omitted]
    flag = rows.column[is_flag := rows.column >= p] - p
    code = np.nan_to_num(value[is_flag] + omitted[flag], nan=-1).astype(np.int8)
    value[is_flag] = number[flag, code] - usual[flag]
    return replace(rows, value=value).where(value != 0).plus(np.arange(p, rows.width), usual)
