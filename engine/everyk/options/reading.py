"""How a file or a DataFrame becomes labelled examples."""

import os
import re
import time
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from everyk.options.base import Names, Options, listed, one_of
from everyk.options.choices import TASKS
from everyk.options.relabelling import NewNames

ROLES = ("group", "id", "time", "fold_column")
"""The options that name a column which is neither the target nor a feature. In Python they may be arrays."""
LISTS = ("drop", "nominal", "numeric", "na_values", "keep_values")
"""The options that list columns or values."""
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}

FILE_NAME = re.compile(r"\w\w+://.*|.*\.(npy|zarr/?|zarr/.+|parquet|txt|csv|tsv)(\.(gz|bz2|xz|zip))?", re.IGNORECASE)
"""One of the `ROLES` that is named like this comes from that file, unless the table has such a column."""

Name = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int | os.PathLike) else name)]
Location = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
Choice = Annotated[
    str,
    one_of(("auto", "yes", "no")),
    BeforeValidator(lambda choice: ("no", "yes")[choice] if isinstance(choice, bool) else choice),
]


def is_name(given: Any) -> bool:
    """Whether one of the `ROLES` is left out or given by a column's or a file's name, and not as an array."""
    return isinstance(given, str | int | os.PathLike | None)


class Reading(Options):
    """Options that every command which opens data takes."""

    paths: ClassVar[tuple[str, ...]] = ("labels", "test_labels")
    """The fields that name files."""

    target: Name | None = Field(
        default=None,
        description="The column to predict. By default `class`, `label` or `target`, else the last; `neighbours` "
        "leaves it out, and does not take the last for it.",
    )
    task: Annotated[str, one_of(TASKS)] = Field(
        default="auto",
        description="`classification`, or `regression`, which `sweep` and `predict` can do. By default regression if "
        "the target has fractions and many values.",
    )
    labels: Location | None = Field(
        default=None,
        description="A file with the target of each row, for data that has none; for `neighbours`, a table of the "
        "rows' identifiers or groups.",
    )
    test_labels: Location | None = Field(
        default=None,
        description="A file with the target of each row of the test set; for `predict` and `neighbours`, a table of "
        "the new rows' identifiers or groups.",
    )
    relabel: NewNames = Field(
        default=None,
        description="New names for some classes, in the training and the test set, such as `low.=low,high.=high`. "
        "Classes that get one name are joined.",
    )
    group: Name | None = Field(
        default=None,
        description="A column whose equal values, such as one patient's, never vote for each other. Like `id`, `time` "
        "and `fold_column`, it may be a file with a value for each training row, such as `groups.npy`.",
    )
    id: Name | None = Field(
        default=None, description="A column that names the examples; it is carried into every output."
    )
    time: Name | None = Field(
        default=None,
        description="A column of dates or numbers: only strictly earlier rows vote. Rows with too little past are "
        "counted and left out.",
    )
    fold_column: Name | None = Field(
        default=None, description="A column that holds your own folds: each of its values is held out in turn."
    )
    drop: Names = Field(default=(), description="Columns to leave out.")
    nominal: Names = Field(default=(), description="Columns that hold categories, even if those look like numbers.")
    numeric: Names = Field(default=(), description="Columns that hold numbers; a word in them counts as missing.")
    na_values: Names = Field(
        default=(), description="More values that mean missing, besides an empty cell, `?` and `NA`."
    )
    keep_values: Names = Field(
        default=(), description="Words such as `NA` that are real values here, not missing ones."
    )
    encoding: str = Field(default="utf-8", description="The encoding of a text file, such as `cp1252` or `utf-16`.")
    test_encoding: str | None = Field(
        default=None, description="The encoding of the test set, or of the new rows or queries, if it is another."
    )
    sep: str | None = Field(
        default=None, description="The separator: a character, `tab` or `space`. By default detected."
    )
    decimal: Annotated[str, one_of((".", ","))] | None = Field(
        default=None, description="The decimal mark, `.` or `,`. By default the one that the numbers show."
    )
    thousands: Annotated[str, one_of((".", ","))] | None = Field(
        default=None, description="The mark between thousands, `,` or `.`."
    )
    date_format: str | None = Field(default=None, description="How dates are written, such as `%d/%m/%Y`.")
    skip_rows: int | None = Field(
        default=None, ge=0, description="The number of lines above the table. By default detected."
    )
    header: Choice = Field(
        default="auto", description="Whether the first row names the columns: `auto`, `yes` or `no`."
    )
    sheet: Name | None = Field(default=None, description="The sheet of a workbook that has several.")
    array: str | None = Field(
        default=None, description="The array of features in an `.npz` file or Zarr group with several."
    )

    @property
    def role_files(self) -> dict[str, str]:
        """Those of the `ROLES` that are named like files."""
        return {role: name for role in ROLES if FILE_NAME.fullmatch(name := getattr(self, role) or "")}

    def of_second_set(self) -> Self:
        return self.model_copy(update={"encoding": self.test_encoding or self.encoding})

    @field_validator(*LISTS, mode="before")
    @classmethod
    def _as_text(cls, names: Any) -> list[str]:
        return [str(name) for name in listed(names)]

    @field_validator("sep")
    @classmethod
    def _one_character(cls, sep: str) -> str:
        sep = SEPARATORS.get(sep, sep)
        if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
            raise ValueError(f"{sep!r} cannot separate cells. Give one ASCII character, `tab` or `space`.")
        return sep

    @field_validator("date_format")
    @classmethod
    def _reads_dates(cls, pattern: str) -> str:
        try:
            time.strptime(time.strftime(pattern), pattern)
        except (ValueError, re.error):
            raise ValueError(f"{pattern!r} is no date format. Write one like %d/%m/%Y.") from None
        return pattern

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("--decimal and --thousands must be different marks.")
        if both := set(self.nominal) & set(self.numeric):
            raise ValueError(f"Column {min(both)!r} is under both --nominal and --numeric. Keep one.")
        return self
