"""What a study needs to know of each row besides its features: its class, a number, or nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data import input_warnings as target_cautions
from everyk.data.cells import as_text
from everyk.data.examples import Examples
from everyk.data.inputs import Input, open_test, open_training, open_unlabelled, role_codes
from everyk.data.labels import FEW_CLASSES, check_classes, is_declared_nominal, looks_numeric
from everyk.data.notation import Notation, is_vectors, missing_words
from everyk.data.table import normalise_name, quote_few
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


# JOINED Targets that are numbers: reading them as people write them, and telling them from classes.


LARGEST_TARGET = 1e150
"""Squares of larger values overflow."""
SAMPLE_CELLS = 2000


class _Read(NamedTuple):
    values: Array
    """(n,) float64, with NaN for a gap or a word."""
    is_word: Array


def is_marked_quantity(source: Input) -> bool:
    """Whether `load` or a shipped table says that the target is a number."""
    column = source.described["target"]
    return bool(column.attrs.get("quantity") == str(column.name))


def holds_quantity(source: Input, reading: Reading) -> bool:
    """Whether a target means regression without being told. Codes such as 250.01 among whole ones stay classes."""
    column = source.described["target"]
    if is_declared_nominal(column, reading) or is_vectors(column):
        return False
    if is_marked_quantity(source):
        return True
    if column.dtype.kind not in "fOU":
        return False
    values, is_word = _read(source, reading)
    values = values[np.isfinite(values)]
    distinct = pd.unique(values)
    fractions = np.count_nonzero(distinct != np.round(distinct))
    if is_word.sum() >= len(values) or not fractions:
        return False
    seldom_repeats = len(distinct) > max(2, 0.9 * len(values))
    return bool(seldom_repeats or FEW_CLASSES < len(distinct) < 2 * fractions)


def target_numbers(source: Input, reading: Reading) -> Array:
    """(n,) float64 targets, with NaN where one is missing. Refuses words, and values that no sum can take."""
    column, table = source.described["target"], source.table
    subject = f"The target {column.name!r} of {table.source}"
    if is_vectors(column):
        raise EverykError(f"{subject} holds lists, but regression predicts one number. Give --target.")
    values, is_word = _read(source, reading)
    if is_word.any() and normalise_name(str(column.name)) not in map(normalise_name, reading.numeric):
        row = int(is_word.argmax())
        cell = quote_few([as_text(column.iloc[row])])
        remedy = (
            "If a comma or a point leaves it unclear, give --decimal or --thousands."
            if np.isfinite(pd.to_numeric(cell.strip("'").replace(",", "").replace(".", ""), "coerce"))
            else f"If it means missing, give --na-values {cell}; if the column holds classes, --task classification."
        )
        raise EverykError(f"{subject} is {cell} in {table.where(row)}, and regression needs a number. {remedy}")
    if (unbounded := np.abs(values) > LARGEST_TARGET).any():
        row = int(unbounded.argmax())
        what = "infinite" if np.isinf(values[row]) else f"{values[row]:g}, past the limit of {LARGEST_TARGET:g},"
        raise EverykError(f"{subject} is {what} in {table.where(row)}. Correct it, or leave it empty.")
    return values + 0.0  # One zero.


def _read(source: Input, reading: Reading) -> _Read:
    column = source.described["target"].infer_objects()
    notation, is_word = Notation(), np.zeros(len(column), bool)
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column)
        is_text = isinstance(distinct.dtype, pd.StringDtype)
        text = pd.Series(distinct if is_text else list(map(as_text, distinct)), dtype="str").str.strip()
        text = text.mask(text.isin(missing_words(reading)))
        if column.name in source.table.names and source.table.sep:
            notation = source.features.parser.notation
        else:
            notation = Notation.shown_by(text.dropna().head(SAMPLE_CELLS), reading, None)
        if (numbers := notation.plain(text)) is None:
            numbers = notation.numbers(text)
        values = np.append(numbers, np.nan)[codes]
        is_word = np.append(np.isnan(numbers) & text.notna(), False)[codes]
    if reading.na_values:
        values = np.where(np.isin(values, notation.numbers(pd.Series(reading.na_values, dtype="str"))), np.nan, values)
    return _Read(values, is_word)
