"""Warnings about the target: that the wrong column was taken for it, or that its classes are misspelled."""

import re
from collections.abc import Iterator

import numpy as np

from everyk.arrays import written_columns
from everyk.data.cautions import FEW_ROWS, SAMPLE_COLUMNS, SAMPLE_ROWS, look_alikes, sampled
from everyk.data.cells import spelled
from everyk.data.examples import Examples
from everyk.data.features import Features
from everyk.data.labels import FEW_CLASSES, likeness
from everyk.data.numerals import MISSING, NUMBER
from everyk.data.roles import TARGET_NAMES
from everyk.data.table import Table, folded, some
from everyk.options.reading import Reading
from everyk.options.relabelling import relabel_text


def target_in_column(examples: Examples) -> Iterator[str]:
    """For a regression: the columns that rise or fall with the target without one exception."""
    if not examples.columns.tabular or len(np.unique(label := examples.label[sampled(examples)])) <= FEW_ROWS:
        return
    order, names = np.argsort(label), examples.columns.numeric[:SAMPLE_COLUMNS]
    sample = written_columns(examples.values[sampled(examples)], np.arange(len(names)))
    steps = np.diff(sample[order], axis=0)[np.diff(label[order]) > 0]
    for column in np.flatnonzero((steps > 0).all(axis=0) | (steps < 0).all(axis=0)).tolist():
        yield (
            f"Column {names[column]!r} gives the target away: the two put all rows checked in the same order, or the "
            f"reverse. If it is not known before the target is, give --drop {names[column]!r}."
        )


def class_comes_first(examples: Examples, table: Table, reading: Reading) -> Iterator[str]:
    """For columns without names whose last, of numbers, became the target, while an early one looks like classes."""
    target, columns = examples.target, examples.columns
    if reading.target or reading.task == "regression" or reading.labels or not target.isdigit():
        return
    if target not in table.names or not all(re.fullmatch(NUMBER, spelled(n)) for n in examples.class_names):
        return
    words = [name for name in columns.nominal if name not in reading.nominal]
    if len(words) == 1 and words[0] in ("0", "1"):
        name, count, reason = words[0], len(columns.nominal[words[0]]), "is the only one of words"
    elif not words and "0" in columns.numeric[:1] and examples.label_count > FEW_CLASSES:
        if examples.numbers is None and np.ptp(examples.class_names.astype(float)) == examples.label_count - 1:
            return  # Classes are numbered without gaps.
        values = np.unique(written_columns(examples.values[sampled(examples)], np.array([0])))
        name, count, reason = "0", len(values) * (values == np.round(values)).all(), "holds whole numbers"
        count *= count <= FEW_CLASSES
    else:
        return
    if 2 <= count <= len(examples) / 5:
        yield (
            f"The last column, {target}, is taken for the target, but column {name} {reason}, with {count:,} values. "
            f"Give --target {name} if those are the classes, or --target {target} if not."
        )


def mostly_unlabelled(examples: Examples, table: Table, reading: Reading) -> Iterator[str]:
    """For a last column that became the target, though it may hold remarks."""
    target = examples.target
    is_chosen = reading.target or target in table.targets or folded(target) in TARGET_NAMES or target not in table.names
    if examples.unlabelled > len(examples) and not is_chosen:
        yield (
            f"The last column, {target!r}, is taken for the target, but it is empty in {examples.unlabelled:,} of "
            f"{len(table):,} rows. If it holds remarks, give --drop {target!r}; if not, --target {target!r}."
        )


def last_column_warning(features: Features, reading: Reading) -> Iterator[str]:
    """For rows without classes, whose last column a sweep would take for the class, if it could hold classes."""
    names = [name for name, parsed in features.parsed.items() if parsed.kind != "nominal" or parsed.categories]
    if not names or names[-1] in features.table.find_all([*reading.nominal, *reading.numeric]):
        return
    name, parsed = names[-1], features.parsed[names[-1]].rows(0, len(features.table))
    if parsed.kind == "numeric":
        values = parsed.values[:: len(parsed.values) // SAMPLE_ROWS + 1]
        values = values[np.isfinite(values)]
        if (values != np.round(values)).any() or len(np.unique(values)) > max(FEW_CLASSES, len(values) / 2):
            return
    if parsed.kind in ("numeric", "nominal"):
        yield (
            f"The last column, {name!r}, counts as a feature, though a sweep would take it for the class. "
            f"Give --target {name!r} to leave it out, or --{parsed.kind} {name!r} if it is a feature."
        )


def class_warnings(examples: Examples) -> Iterator[str]:
    names = examples.class_names
    if names.dtype.kind in "UO" and (alike := look_alikes(names.tolist())):
        yield f"Some class names differ only in case, spaces or a full stop: {alike}. --relabel can join them."
    if len(names) > max(FEW_ROWS, len(examples) / 4):
        yield (
            f"The target {examples.target!r} has {len(names):,} classes in {len(examples):,} rows. "
            "If it is a quantity, sweep with --task regression; if a name, give the class with --target."
        )


def class_notes(examples: Examples) -> Iterator[str]:
    if words := [name for name in examples.class_names.tolist() if name in (*MISSING, "None")]:
        yield f"In the target, {some(words)} is a class name. If it means no label, give --na-values {words[0]!r}."


def unseen_classes(train: Examples, test: Examples, reading: Reading) -> Iterator[str]:
    seen, asked = (np.bincount(part.label, minlength=len(train.class_names)) for part in (train, test))
    if not (unseen := (asked > 0) & (seen == 0)).any():
        return
    names, known = ([spelled(name) for name in train.class_names[mask].tolist()] for mask in (unseen, seen > 0))
    alike = {likeness(name): name for name in known}
    if new := {name.strip(): alike[likeness(name)] for name in names[:SAMPLE_COLUMNS] if likeness(name) in alike}:
        given = {old: new.get(name, name) for old, name in (reading.relabel or {}).items()}
        remedy = f"If they are only spelled differently, give --relabel {relabel_text(new | given)!r}."
    else:
        example = relabel_text({**(reading.relabel or {}), names[0].strip(): "NAME"})
        remedy = f"If the training set has another NAME for it, give --relabel {example!r}."
    yield (
        f"No training row has the class {some(train.class_names[unseen].tolist())}, so {asked[unseen].sum():,} "
        f"of the test rows count as wrong. {remedy}"
    )
