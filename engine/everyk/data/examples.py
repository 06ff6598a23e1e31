"""`Examples`, the one form in which studies take their data, and conversions of its matrix of features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data.matrices import Streamed, map_rows, select_rows

if TYPE_CHECKING:
    from everyk.data.inputs import InputFormat
    from everyk.search.duplicates import Survey

Kind = Literal["numeric", "date", "vector", "nominal"]

BLOCK_CELLS = 1 << 20
"""A dense matrix is made sparse about this many cells at a time."""
BOOLEANS = {"false": 0, "true": 1, "0": 0, "1": 1}


@dataclass(frozen=True)
class NumberedColumns(Sequence[str]):
    """The names of columns that have only numbers. A sparse matrix may have too many to list."""

    numbers: range
    spans_files: bool = False
    """Whether the range covers all the files of a format that states no width. Each may use only a part of it."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return NumberedColumns(self.numbers[at]) if isinstance(at, slice) else str(self.numbers[at])


@dataclass(frozen=True)
class Columns:
    """The columns of a matrix of features: the numeric ones first, then the nominal ones."""

    numeric: Sequence[str]
    nominal: Mapping[str, tuple[str, ...]]
    """Each nominal column's categories, sorted by name. The matrix holds positions in these."""
    tabular: bool
    """Whether the columns have units of their own, as in a table, so that `scale=auto` means `minmax`."""
    kinds: Mapping[str, Kind] = field(default_factory=dict, compare=False)
    """The input's own columns in their order, by which a later batch is read. It is empty for an array of numbers."""
    omitted: tuple[int, ...] = field(default=(), compare=False)
    """The category that sparse rows omit in each nominal column. They store a code minus this one, which makes it 0."""
    latest_years: dict[str, int] = field(default_factory=dict, compare=False)
    """The latest year that two digits stand for in each column of such dates, which a later batch follows."""
    missing_codes: Mapping[int, tuple[float, ...]] = field(default_factory=dict, compare=False)
    """The numbers, such as -999, that are read as missing in a numeric column, by its position."""

    @property
    def names(self) -> Sequence[str]:
        return (*self.numeric, *self.nominal) if self.nominal else self.numeric


@dataclass(frozen=True)
class Examples:
    """The rows of one input. A training set and its test set share their columns, class names, groups and times."""

    name: str
    values: Matrix
    """The features as float16, float32 or float64, with NaN where a value is missing. They may be `SparseRows`."""
    columns: Columns
    row: Array
    """Each row's number in its input, from 0, rising. Rows without a label are left out."""
    label: Array
    """int32 positions in `class_names` or `numbers`; -1 throughout in a batch to predict, and without a target."""
    class_names: Array
    """The classes, sorted and as the user gave them: text as `text_array` makes it, integers, floats or booleans."""
    target: str
    roles: Mapping[str, Array] = field(default_factory=dict)
    """A value for each row, by the name of each role that the rows have. `roles.py` lists the roles."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the input was read."""
    warnings: tuple[str, ...] = ()
    """What may make the result misleading, each with its remedy."""
    unlabelled: int = 0
    """How many rows of the input were left out for having no target."""
    incomplete: int = 0
    """How many more were left out for lacking the value of a role, such as their time."""
    numbers: Array | None = None
    """In regression, the distinct targets as rising float64. `class_names` is then empty."""
    role_columns: Mapping[str, str] = field(default_factory=dict)
    """The name of the column that holds the `target` and each role, by the role's option."""
    found_roles: tuple[str, ...] = ()
    """The roles that no option gave, since the data showed them."""
    format: "InputFormat | None" = None
    """How the rows were read, by which a later batch is. Only a training set has it."""
    survey: "Survey | None" = None
    """What a pass over `values` has found already. It is dropped if they are replaced."""

    def __post_init__(self) -> None:
        if self.survey and self.survey.rows is not self.values:
            object.__setattr__(self, "survey", None)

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

    @property
    def weight(self) -> Array | None:
        """The rows' float64 weights, which are above 0."""
        return self.roles.get("weight")

    @property
    def targets(self) -> Array | None:
        """If an estimator has several targets: (n, targets) float64 numbers, or int32 positions in `class_names`."""
        return self.roles.get("targets")

    @property
    def is_regression(self) -> bool:
        return self.numbers is not None

    @property
    def target_kind(self) -> Literal["classes", "numbers", "none"]:
        if self.numbers is not None:
            return "numbers"
        return "classes" if len(self.class_names) else "none"

    @property
    def label_count(self) -> int:
        """The number of values that `label` can take."""
        return len(self.class_names if self.numbers is None else self.numbers)

    def with_roles(self, **changed: Array | None) -> "Examples":
        """Return the same rows with some roles added or replaced. None removes a role."""
        roles = {**self.roles, **changed}
        return replace(self, roles={role: values for role, values in roles.items() if values is not None})

    def take(self, rows: Array, features: bool = True) -> "Examples":
        """Return the examples at some rising positions, with or without their features."""
        values = select_rows(self.values, rows) if features else np.empty((len(rows), 0))
        roles = {role: column[rows] for role, column in self.roles.items()}
        return replace(self, values=values, row=self.row[rows], label=self.label[rows], roles=roles)


def as_dense(examples: Examples) -> Examples:
    """Return the examples with dense features. Sparse rows get their zeros a slice at a time, as they are read."""
    rows = examples.values
    if not isinstance(rows, SparseRows):
        return examples
    omitted = np.array(examples.columns.omitted, rows.dtype)

    def read(start: int, stop: int) -> Array:
        values: Array = rows[start:stop].dense()
        values[:, rows.width - len(omitted) :] += omitted
        return values

    return replace(examples, values=Streamed(rows.shape, rows.dtype, read))


def as_sparse(examples: Examples) -> Examples:
    """Return the examples with their features as `SparseRows`."""
    matrix = examples.values
    if isinstance(matrix, SparseRows):
        return examples
    omitted = np.array(examples.columns.omitted, matrix.dtype)
    step, blocks = BLOCK_CELLS // matrix.shape[1] + 1, []
    for start in range(0, len(examples), step):
        values = np.array(matrix[start : start + step])
        values[:, matrix.shape[1] - len(omitted) :] -= omitted
        blocks.append(SparseRows.of(values, matrix.dtype))
    return replace(examples, values=SparseRows.joined(blocks))


def non_boolean_columns(examples: Examples) -> list[str]:
    """Return the nominal columns that have a category other than true and false, or 0 and 1."""
    nominal = examples.columns.nominal
    return [name for name in nominal if any(category.lower() not in BOOLEANS for category in nominal[name])]


def booleans_as_numbers(examples: Examples) -> Examples:
    """Turn the nominal columns, which must all be boolean, into 0 and 1, for the metrics that take only numbers."""
    columns, matrix = examples.columns, examples.values
    if not columns.nominal:
        return examples
    # `number[column, code]` is 0 or 1. A missing value gets the code -1, and so the NaN in the last place.
    number = np.zeros((len(columns.nominal), max(map(len, columns.nominal.values())) + 1), matrix.dtype)
    number[:, -1] = np.nan
    for at, categories in enumerate(columns.nominal.values()):
        number[at, : len(categories)] = [BOOLEANS[category.lower()] for category in categories]
    first = len(columns.numeric)

    def change(rows: Array) -> Array:
        rows[:, first:] = number[np.arange(len(number)), np.nan_to_num(rows[:, first:], nan=-1).astype(np.int8)]
        return rows

    values: Matrix
    if isinstance(matrix, SparseRows):
        values = _sparse_booleans_as_numbers(matrix, number, np.array(columns.omitted))
    else:
        values = map_rows(matrix, change)
    return replace(examples, values=values, columns=replace(columns, numeric=columns.names, nominal={}, omitted=()))


def _sparse_booleans_as_numbers(rows: SparseRows, number: Array, omitted: Array) -> SparseRows:
    """Convert sparse rows. A column that omitted `true` gets an entry in every row but the false ones."""
    first, value = rows.width - len(number), rows.value.copy()
    omitted_number = number[np.arange(len(number)), omitted]
    is_boolean = rows.column >= first
    column = rows.column[is_boolean] - first
    code = np.nan_to_num(value[is_boolean] + omitted[column], nan=-1).astype(np.int8)
    value[is_boolean] = number[column, code] - omitted_number[column]
    return replace(rows, value=value).where(value != 0).plus(np.arange(first, rows.width), omitted_number)
