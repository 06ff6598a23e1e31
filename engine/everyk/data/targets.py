"""What a study needs to know of each row besides its features: its class, a number, or nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from everyk.arrays import Array
from everyk.data import target_cautions
from everyk.data.examples import Examples
from everyk.data.inputs import Input, open_test, open_training, open_unlabelled, role_codes
from everyk.data.labels import check_classes, is_declared_nominal, looks_numeric
from everyk.data.quantities import holds_quantity, is_marked_quantity, target_numbers
from everyk.errors import EverykError
from everyk.options.reading import Reading

_IF_NUMBERS = " (if it is a quantity, sweep with --task regression)"


class Labels(NamedTuple):
    name: str
    """Of their column."""
    codes: dict[int, Array]
    """By the position of each input that has them: each row's position in `class_names` or `numbers`, or -1."""
    class_names: Array
    numbers: Array | None = None


class Target(Protocol):
    second_name: str
    """What notes call the second set of rows."""
    noun: str
    """What notes call a row's target."""

    def open(self, data: Any, y: Any, reading: Reading, needs_id: bool) -> Input:
        """The training rows."""

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        """A test set, a batch or queries."""

    def settled(self, train: Input, reading: Reading) -> "Target":
        """The target that these training rows turn out to have. Only that one is asked the rest."""

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        """Of the training rows and any second set. Refuses those that no study could use."""

    def described(self, train: Examples, source: Input, reading: Reading) -> str:
        """A few words for the first note."""

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        """`parts` holds the training rows, and any second set that has targets."""


def _is_regression(train: Input, reading: Reading) -> bool:
    return reading.task == "regression" or (reading.task == "auto" and holds_quantity(train, reading))


class _InColumn:
    """A target that each row has in one column."""

    second_name = "Test set"

    def open(self, data: Any, y: Any, reading: Reading, needs_id: bool) -> Input:
        return open_training(data, y, reading, needs_id=needs_id)

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        return open_test(data, train, reading, labelled=labelled)


class Classes(_InColumn):
    """For the studies that take nothing else."""

    noun = "label"

    def settled(self, train: Input, reading: Reading) -> Target:
        """A target that only looks like numbers is left to `check_classes`, which lets codes such as 2.1 pass."""
        if _is_regression(train, reading) and (reading.task == "regression" or is_marked_quantity(train)):
            raise EverykError(
                f"This study takes classes only, and the target {train.described['target'].name!r} is read as "
                "numbers. Use sweep for a regression, or give --task classification if it holds classes."
            )
        return self

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        column = inputs[0].described["target"]
        name, (codes, class_names) = str(column.name), role_codes(inputs, "target", reading)
        trusted = is_declared_nominal(column, reading) or reading.task == "classification"
        check_classes(class_names, codes[0], name, inputs[0].table, trusted=trusted, tested=len(inputs) > 1)
        return Labels(name, codes, class_names)

    def described(self, train: Examples, source: Input, reading: Reading) -> str:
        names, told = train.class_names, is_declared_nominal(source.described["target"], reading)
        doubt = "" if told or reading.task != "auto" or not looks_numeric(names) else _IF_NUMBERS
        return f"target {train.target!r} with {len(names):,} classes{doubt}"

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        yield from target_cautions.class_warnings(parts[0])
        yield from target_cautions.unseen_classes(parts[0], parts[1], reading) if len(parts) > 1 else ()
        yield from target_cautions.class_comes_first(parts[0], train.table, reading)


class ClassesOrNumbers(Classes):
    """As the option `task` says, or else as the column looks."""

    def settled(self, train: Input, reading: Reading) -> Target:
        if not _is_regression(train, reading):
            return self
        if reading.relabel:
            raise EverykError(
                f"--relabel renames classes, and the target {train.described['target'].name!r} is read as numbers. "
                "Leave it out, or give --task classification."
            )
        return Numbers()


class Numbers(_InColumn):
    """A row's label is the position of its target among the distinct ones, so ties are counted as for classes."""

    noun = "target"

    def settled(self, train: Input, reading: Reading) -> Target:
        return self

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        name = str(inputs[0].described["target"].name)
        values = {at: target_numbers(part, reading) for at, part in enumerate(inputs) if "target" in part.described}
        if np.isnan(values[0]).all():
            raise EverykError(f"The target {name!r} of {inputs[0].table.source} has no values. Check --target.")
        together = np.concatenate(list(values.values()))
        label, present = np.full(len(together), -1, np.int32), ~np.isnan(together)
        numbers, label[present] = np.unique(together[present], return_inverse=True)
        codes = np.split(label, np.cumsum([len(part) for part in values.values()])[:-1])
        return Labels(name, dict(zip(values, codes, strict=True)), np.empty(0, str), numbers)

    def described(self, train: Examples, source: Input, reading: Reading) -> str:
        assert train.numbers is not None
        least, greatest = train.numbers[[train.label.min(), train.label.max()]]
        return f"regression on the target {train.target!r}, from {least:.7g} to {greatest:.7g}"

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        if parts[0].label.min() == parts[0].label.max():
            yield f"The target {parts[0].target!r} is the same in every row. Is --target the right column?"
        yield from target_cautions.target_in_column(parts[0])
        yield from target_cautions.class_comes_first(parts[0], train.table, reading)


class NoTarget:
    """Every row counts, and its label is -1. A class column is left out if it is named as one."""

    second_name, noun = "Queries", "label"

    def open(self, data: Any, y: Any, reading: Reading, needs_id: bool) -> Input:
        rows = open_unlabelled(data, reading, needs_id)
        if (column := rows.described.get("target")) is None or rows.table.array is not None:
            return rows
        keep = f" If it is a feature, give --nominal {column.name!r} or --numeric {column.name!r}."
        note = f"Left out the class column {column.name!r}.{keep if reading.target is None else ''}"
        return replace(rows, notes=(*rows.notes, note))

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        return open_test(data, train, reading, labelled=False, source="the queries")

    def settled(self, train: Input, reading: Reading) -> Target:
        return self

    def labels(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        return Labels("", {}, np.empty(0, str))

    def described(self, train: Examples, source: Input, reading: Reading) -> str:
        return "no classes"

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        if "target" not in train.described and "roles" not in train.table.frame.attrs:  # `load` took the classes out.
            yield from target_cautions.last_column_warning(train.features, reading)


TARGETS: dict[str, Target] = {"classes": Classes(), "classes or numbers": ClassesOrNumbers(), "none": NoTarget()}
