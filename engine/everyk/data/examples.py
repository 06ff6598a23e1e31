"""Examples in the one form that studies take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from everyk.arrays import Array, Matrix
from everyk.data.streams import select_rows

Kind = Literal["numeric", "date", "vector", "nominal"]


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The names of columns that go by number. There may be too many to list."""

    numbers: range
    stretched: bool = False
    """Whether a file may end short of them, or begin after them."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return Numbered(self.numbers[at]) if isinstance(at, slice) else str(self.numbers[at])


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
