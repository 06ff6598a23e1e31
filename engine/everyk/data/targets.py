"""The kinds of target that a study can need of each row: a class, a number, or none.

Each kind says how its rows are opened, encoded and described, so that `preparation.py` treats them all alike.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data import input_warnings, limits
from everyk.data.cells import as_text
from everyk.data.examples import Examples
from everyk.data.inputs import Input, open_test, open_training, open_unlabelled
from everyk.data.labels import FEW_CLASSES, shared_codes
from everyk.data.notation import NUMBER_LIKE, Notation, is_vectors, missing_words
from everyk.data.table import normalise_name, quote_few, shorten
from everyk.errors import EverykError, option
from everyk.options.reading import Reading

LARGEST_TARGET = 1e150
"""The squares of larger targets overflow."""
SAMPLE_CELLS = 2000

_AS_REGRESSION = option("task", "regression", bare=True)
_AS_CLASSIFICATION = option("task", "classification", bare=True)


class Labels(NamedTuple):
    """The encoded targets of a training set and of any test set."""

    name: str
    """The name of the target's column."""
    codes: list[Array]
    """For each input that has targets: each row's position in `class_names` or `numbers`, or -1 if it has none."""
    class_names: Array
    numbers: Array | None = None


class Target:
    """What a study needs to know of each row besides its features. By default that is the value of one column."""

    second_name = "Test set"
    """What notes call the second set of rows."""
    noun = "label"
    """What notes call a row's target."""

    def open(self, data: Any, y: Any, reading: Reading, has_batch: bool) -> Input:
        """Open the training rows."""
        return open_training(data, y, reading, has_batch=has_batch)

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        """Open a test set, a batch to predict, or queries."""
        return open_test(data, train, reading, labelled=labelled)

    def resolve(self, train: Input, reading: Reading) -> "Target":
        """Return the kind of target that these training rows turn out to have. The methods below are called on that."""
        return self

    def encode(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        """Encode the targets of the training rows and of any second set. Refuse those that no study could use."""
        raise NotImplementedError

    def describe(self, train: Examples, source: Input, reading: Reading) -> str:
        """Return a few words on the target for the first note."""
        raise NotImplementedError

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        """Yield the warnings about the target. `parts` holds the training rows, and any second set that has targets."""
        raise NotImplementedError


class Classes(Target):
    """A class for each row, for the studies that take nothing else."""

    def resolve(self, train: Input, reading: Reading) -> Target:
        # A target that only looks like numbers is left to `_check_classes`, which lets codes such as 2.1 pass.
        if _is_regression(train, reading) and (reading.task == "regression" or _is_marked_quantity(train)):
            raise EverykError(
                f"This study takes classes only, and the target {train.roles['target'].name!r} is read as numbers. "
                f"Use sweep for a regression, or give {_AS_CLASSIFICATION} if it holds classes."
            )
        return self

    def encode(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        columns = [source.roles["target"] for source in inputs if "target" in source.roles]
        codes, class_names = shared_codes(columns, reading, reading.relabel)
        is_declared = _is_declared_nominal(columns[0], reading) or reading.task == "classification"
        _check_classes(class_names, codes[0], inputs[0], is_declared=is_declared, has_second_set=len(inputs) > 1)
        return Labels(str(columns[0].name), codes, class_names)

    def describe(self, train: Examples, source: Input, reading: Reading) -> str:
        words = f"target {train.target!r} with {len(train.class_names):,} classes"
        is_guess = reading.task == "auto" and not _is_declared_nominal(source.roles["target"], reading)
        if is_guess and _looks_numeric(train.class_names):
            return f"{words} (if it is a quantity, sweep with {_AS_REGRESSION})"
        return words

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        yield from input_warnings.class_warnings(parts[0])
        if len(parts) > 1:
            yield from input_warnings.unseen_class_warnings(parts[0], parts[1], reading)
        yield from input_warnings.class_first_warnings(parts[0], train.table, reading)


class ClassesOrNumbers(Classes):
    """Classes or numbers, as the option `task` says, or else as the column looks."""

    def resolve(self, train: Input, reading: Reading) -> Target:
        if not _is_regression(train, reading):
            return self
        if reading.relabel:
            raise EverykError(
                f"{option('relabel')} renames classes, and the target {train.roles['target'].name!r} is read as "
                f"numbers. Leave it out, or give {_AS_CLASSIFICATION}."
            )
        return Numbers()


class Numbers(Target):
    """A number for each row. Its label is that number's rank among the distinct ones, so ties count as for classes."""

    noun = "target"

    def encode(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        name = str(inputs[0].roles["target"].name)
        values = [target_numbers(source, reading) for source in inputs if "target" in source.roles]
        if np.isnan(values[0]).all():
            source = inputs[0].table.source
            raise EverykError(f"The target {name!r} of {source} has no values. Check {option('target')}.")
        together = np.concatenate(values)
        label, present = np.full(len(together), -1, np.int32), ~np.isnan(together)
        numbers, label[present] = np.unique(together[present], return_inverse=True)
        codes = np.split(label, np.cumsum([len(part) for part in values])[:-1])
        return Labels(name, codes, np.empty(0, str), numbers)

    def describe(self, train: Examples, source: Input, reading: Reading) -> str:
        assert train.numbers is not None
        least, greatest = train.numbers[[train.label.min(), train.label.max()]]
        return f"regression on the target {train.target!r}, from {least:.7g} to {greatest:.7g}"

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        if parts[0].label.min() == parts[0].label.max():
            yield f"The target {parts[0].target!r} is the same in every row. Is {option('target')} the right column?"
        yield from input_warnings.target_leak_warnings(parts[0])
        yield from input_warnings.class_first_warnings(parts[0], train.table, reading)


class NoTarget(Target):
    """No target: every row counts, and its label is -1. A class column is left out if it is named as one."""

    second_name = "Queries"

    def open(self, data: Any, y: Any, reading: Reading, has_batch: bool) -> Input:
        rows = open_unlabelled(data, reading, has_batch)
        if "target" not in rows.roles or rows.table.array is not None:
            return rows
        name = rows.roles["target"].name
        note = f"Left out the class column {name!r}."
        if reading.target is None:
            note += f" If it is a feature, give {option('nominal', name)} or {option('numeric', name)}."
        return replace(rows, notes=(*rows.notes, note))

    def open_second(self, data: Any, train: Input, reading: Reading, labelled: bool) -> Input:
        return open_test(data, train, reading, labelled=False, source="the queries")

    def encode(self, inputs: Sequence[Input], reading: Reading) -> Labels:
        return Labels("", [], np.empty(0, str))

    def describe(self, train: Examples, source: Input, reading: Reading) -> str:
        return "no classes"

    def warnings(self, train: Input, parts: Sequence[Examples], reading: Reading) -> Iterator[str]:
        is_loaded = "roles" in train.table.frame.attrs  # Then `load` took the classes out.
        if "target" not in train.roles and not is_loaded:
            yield from input_warnings.last_column_warnings(train.features, reading)


TARGETS: dict[str, Target] = {"classes": Classes(), "classes or numbers": ClassesOrNumbers(), "none": NoTarget()}
"""The targets that a study's entry can ask for."""


# Telling classes from numbers


def _is_regression(train: Input, reading: Reading) -> bool:
    return reading.task == "regression" or (reading.task == "auto" and _holds_quantity(train, reading))


def _is_declared_nominal(column: pd.Series, reading: Reading) -> bool:
    return normalise_name(str(column.name)) in map(normalise_name, reading.nominal) or column.dtype == "category"


def _is_marked_quantity(source: Input) -> bool:
    """Tell whether `load` or a shipped table says that the target is a number."""
    column = source.roles["target"]
    return bool(column.attrs.get("quantity") == str(column.name))


def _holds_quantity(source: Input, reading: Reading) -> bool:
    """Tell whether a target means regression without an option. Codes such as 250.01 among whole ones stay classes."""
    column = source.roles["target"]
    if _is_declared_nominal(column, reading) or is_vectors(column):
        return False
    if _is_marked_quantity(source):
        return True
    if column.dtype.kind not in "fOU":
        return False
    values, is_word = _parse_target(source, reading)
    values = values[np.isfinite(values)]
    distinct = pd.unique(values)
    fractions = np.count_nonzero(distinct != np.round(distinct))
    if is_word.sum() >= len(values) or not fractions:
        return False
    seldom_repeats = len(distinct) > max(2, 0.9 * len(values))
    return bool(seldom_repeats or FEW_CLASSES < len(distinct) < 2 * fractions)


def _looks_numeric(names: Array) -> bool:
    """Tell whether classes may be the values of a quantity: all are numbers, and they are many or have fractions."""
    texts = [as_text(name) for name in names[:: len(names) // 1000 + 1].tolist()]
    are_numbers = all(re.fullmatch(NUMBER_LIKE, text) for text in texts)
    return are_numbers and (len(names) > FEW_CLASSES or any(re.search(r"[.,]\d*[1-9]", text) for text in texts))


def _check_classes(names: Array, label: Array, train: Input, *, is_declared: bool, has_second_set: bool) -> None:
    """Refuse a target that is not a classification. With `is_declared` the user has said that it is nominal."""
    counts = np.bincount(label + 1, minlength=len(names) + 1)[1:]
    used, rows, target = names[counts > 0], int(counts.sum()), str(train.roles["target"].name)
    subject = f"The target {target!r} of {train.table.source}"
    if len(used) < 2:
        held = f"only one class, {quote_few(used.tolist())}" if len(used) else "no labels"
        raise EverykError(f"{subject} has {held}. Two classes are needed; is {option('target')} the right column?")
    if len(names) > limits.CLASSES:
        remedy = f"Check {option('target')}.{_regression_hint(names)}"
        raise EverykError(f"{subject} has {len(names):,} classes; the limit is {limits.CLASSES:,}. {remedy}")
    if names.dtype.kind == "f" and len(infinite := np.flatnonzero(np.isinf(names) & (counts > 0))):
        raise EverykError(f"{subject} is infinite in {train.table.describe_row(int(np.argmax(label == infinite[0])))}.")
    if is_declared or len(used) <= FEW_CLASSES:
        return
    fractions = [name for name in map(as_text, used) if re.fullmatch(r"[+-]?\d*[.,]\d*[1-9]\d*([eE].*)?", name)]
    if 2 * len(fractions) > len(used) or (not has_second_set and len(used) > 0.9 * rows):
        raise EverykError(
            f"{subject} has {len(used):,} different values in {rows:,} rows, such as {quote_few(used[:3].tolist())}, "
            f"so it looks continuous or like an identifier.{_regression_hint(names)} Name the class with "
            f"{option('target')}, or give {option('nominal', target)} if these are classes."
        )


def _regression_hint(names: Array) -> str:
    hint = f" To predict it, sweep with {_AS_REGRESSION}; bag, local-k and value take classes only."
    return hint if _looks_numeric(names) else ""


# Reading a target as numbers


def target_numbers(source: Input, reading: Reading) -> Array:
    """Return the targets as float64, with NaN where one is missing. Refuse words, and values that no sum can take."""
    column, table = source.roles["target"], source.table
    subject = f"The target {column.name!r} of {table.source}"
    if is_vectors(column):
        raise EverykError(f"{subject} holds lists, but regression predicts one number. Give {option('target')}.")
    values, is_word = _parse_target(source, reading)
    if is_word.any() and normalise_name(str(column.name)) not in map(normalise_name, reading.numeric):
        row = int(is_word.argmax())
        cell = shorten(as_text(column.iloc[row]))
        if np.isfinite(pd.to_numeric(repr(cell).strip("'").replace(",", "").replace(".", ""), "coerce")):
            remedy = f"If a comma or a point leaves it unclear, give {option('decimal')} or {option('thousands')}."
        else:
            as_missing = option("na_values", cell)
            remedy = f"If it means missing, give {as_missing}; if the column holds classes, {_AS_CLASSIFICATION}."
        place = table.describe_row(row)
        raise EverykError(f"{subject} is {cell!r} in {place}, and regression needs a number. {remedy}")
    if (too_large := np.abs(values) > LARGEST_TARGET).any():
        row = int(too_large.argmax())
        what = "infinite" if np.isinf(values[row]) else f"{values[row]:g}, past the limit of {LARGEST_TARGET:g},"
        raise EverykError(f"{subject} is {what} in {table.describe_row(row)}. Correct it, or leave it empty.")
    return values + 0.0  # This turns -0.0 into 0.0.


def _parse_target(source: Input, reading: Reading) -> tuple[Array, Array]:
    """Return the targets as float64, with NaN for a missing value or a word; and which of them are words."""
    column = source.roles["target"].infer_objects()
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
            notation = Notation.detect(text.dropna().head(SAMPLE_CELLS), reading, None)
        if (numbers := notation.parse_plain(text)) is None:
            numbers = notation.parse(text)
        values = np.append(numbers, np.nan)[codes]
        is_word = np.append(np.isnan(numbers) & text.notna(), False)[codes]
    if reading.na_values:
        values = np.where(np.isin(values, notation.parse(pd.Series(reading.na_values, dtype="str"))), np.nan, values)
    return values, is_word
