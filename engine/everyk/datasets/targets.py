"""What a study needs to know of each row besides its features: its class, or nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from everyk.arrays import Array
from everyk.datasets import cautions
from everyk.datasets.examples import Examples
from everyk.datasets.inputs import Input, open_test, open_training, open_unlabelled, role_codes
from everyk.datasets.labels import check_classes
from everyk.datasets.table import folded
from everyk.options.reading import Reading


class Labels(NamedTuple):
    name: str
    """Of their column."""
    codes: dict[int, Array]
    """By the position of each input that has them: each row's position in `class_names`, or -1."""
    class_names: Array


class Target(Protocol):
    second_name: str
    """What notes call the second set of rows."""

    def open(self, data: Any, y: Any, reading: Reading, needs_id: bool) -> Input:
        """The training rows."""

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        """A test set, a batch or queries."""

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        """Of the training rows and any second set. Refuses those that no study could use."""

    def described(self, train: Examples) -> str:
        """A few words for the first note."""

    def warnings(self, train: Input, examples: Examples, reading: Reading) -> Iterator[str]: ...


class Classes:
    second_name = "Test set"

    def open(self, data: Any, y: Any, reading: Reading, needs_id: bool) -> Input:
        return open_training(data, y, reading, needs_id=needs_id)

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        return open_test(data, train, reading, labelled=labelled)

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        column = inputs[0].described["target"]
        name, (codes, class_names) = str(column.name), role_codes(inputs, "target", reading)
        trusted = folded(name) in map(folded, reading.nominal) or column.dtype == "category"
        check_classes(class_names, codes[0], name, inputs[0].table, trusted=trusted, tested=len(inputs) > 1)
        return Labels(name, codes, class_names)

    def described(self, train: Examples) -> str:
        return f"target {train.target!r} with {len(train.class_names):,} classes"

    def warnings(self, train: Input, examples: Examples, reading: Reading) -> Iterator[str]:
        return cautions.class_warnings(examples)


class NoTarget:
    """Every row counts, and its label is -1. A class column is left out if it is named as one."""

    second_name = "Queries"

    def open(self, data: Any, y: Any, reading: Reading, needs_id: bool) -> Input:
        rows = open_unlabelled(data, reading, needs_id)
        if (column := rows.described.get("target")) is None or rows.table.array is not None:
            return rows
        keep = f" If it is a feature, give --nominal {column.name!r} or --numeric {column.name!r}."
        note = f"Left out the class column {column.name!r}.{keep if reading.target is None else ''}"
        return replace(rows, notes=(*rows.notes, note))

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        return open_test(data, train, reading, labelled=False, source="the queries")

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        return Labels("", {}, np.empty(0, str))

    def described(self, train: Examples) -> str:
        return "no classes"

    def warnings(self, train: Input, examples: Examples, reading: Reading) -> Iterator[str]:
        if "target" not in train.described and "roles" not in train.table.frame.attrs:  # `load` took the classes out.
            yield from cautions.last_column_warning(train.features, reading)


TARGETS: dict[str, Target] = {"classes": Classes(), "none": NoTarget()}
