"""Warnings that an input will give a misleading result, although it could be read.

Each concerns what only the user can know, such as whether a feature is known before the target is, and names the option
that settles it. The checks look at a sample of the rows, to stay cheap.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from everyk.arrays import Array, dense_columns, in_memory
from everyk.data.cells import as_text
from everyk.data.examples import Examples
from everyk.data.features import Features
from everyk.data.identifiers import FEW_ROWS, NUMBER_WITH_UNIT
from everyk.data.inputs import encoding_hint
from everyk.data.labels import FEW_CLASSES
from everyk.data.spellings import loose_name
from everyk.data.table import quote_few
from everyk.errors import option
from everyk.options.reading import Reading, relabel_text

SAMPLE_ROWS, SAMPLE_COLUMNS = 2000, 500


# Warnings about the features


def column_warnings(examples: Examples) -> Iterator[str]:
    """Warn of each feature that gives the class away or has doubtful categories."""
    columns = examples.columns
    if not columns.tabular:
        return
    rows = _sample_rows(examples)
    sample, label = examples.values[rows], examples.label[rows]
    names = list(enumerate(columns.names))
    if len(names) > SAMPLE_COLUMNS:
        names = names[: SAMPLE_COLUMNS // 2] + names[-SAMPLE_COLUMNS // 2 :]
    sample = dense_columns(sample, np.array([at for at, _ in names], int))
    for at, (_, name) in enumerate(names):
        present = np.isfinite(sample[:, at])
        values, categories = sample[present, at].astype(float), columns.nominal.get(name)
        if examples.numbers is None and _reveals_class(values, label[present], is_nominal=categories is not None):
            remedy = f"If it is not known before the class is, give {option('drop', name)}."
            if len(categories or ()) > len(examples.class_names):
                as_group = option("group", name)
                remedy = f"If it names a patient or the like, whose rows vote for each other, give {as_group}. {remedy}"
            yield f"Column {name!r} gives the class away: it alone tells the class of every row checked. {remedy}"
        elif categories and len(categories) > FEW_ROWS and all(map(NUMBER_WITH_UNIT.fullmatch, categories[:100])):
            yield (
                f"Column {name!r} is read as {len(categories):,} unrelated categories, such as "
                f"{quote_few(categories[:2])}. If they are quantities, write them as plain numbers."
            )


def _reveals_class(values: Array, label: Array, *, is_nominal: bool) -> bool:
    """Tell whether each category has one class, or each class a range of numbers to itself."""
    if len(values) < FEW_ROWS:
        return False
    order = np.argsort(values)
    new_value, new_class = np.diff(values[order]) != 0, np.diff(label[order]) != 0
    if not new_class.any() or (new_class & ~new_value).any():
        return False
    if is_nominal:
        # Rows that repeat a category agree on the class, which takes many to be no accident.
        by_luck = np.sum((np.bincount(label) / len(label)) ** 2) ** np.sum(~new_value)
        return bool(new_value.sum() < len(values) / 5 or (new_value.sum() < 0.9 * len(values) and by_luck < 1e-9))
    return bool(new_class.sum() + 1 == len(np.unique(label)) < len(values) / 5)


def target_leak_warnings(examples: Examples) -> Iterator[str]:
    """Warn of the features that rise or fall with a numeric target without one exception."""
    rows = _sample_rows(examples)
    label = examples.label[rows]
    if not examples.columns.tabular or len(np.unique(label)) <= FEW_ROWS:
        return
    order, names = np.argsort(label), examples.columns.numeric[:SAMPLE_COLUMNS]
    sample = dense_columns(examples.values[rows], np.arange(len(names)))
    steps = np.diff(sample[order], axis=0)[np.diff(label[order]) > 0]
    for column in np.flatnonzero((steps > 0).all(axis=0) | (steps < 0).all(axis=0)).tolist():
        yield (
            f"Column {names[column]!r} gives the target away: the two put all rows checked in the same order, or the "
            f"reverse. If it is not known before the target is, give {option('drop', names[column])}."
        )


def parsing_warnings(features: Features) -> Iterator[str]:
    """Warn where cells may have been read as something that they are not, and of columns beside an embedding."""
    omitting_nan = []
    for name, parsed in features.parsed.items():
        if parsed.code_like_cell:
            yield (
                f"Column {name!r} is read as numbers, though {parsed.code_like_cell!r} looks like a code. "
                f"Give {option('nominal', name)} or {option('numeric', name)}."
            )
        if parsed.stored_rows is not None and parsed.kind == "numeric" and np.isnan(parsed.values[-1]):
            omitting_nan.append(name)
    if omitting_nan:
        yield (
            f"What the sparse columns {quote_few(omitting_nan)} leave out is NaN, so it is missing. "
            "If it is 0, use .fillna(0)."
        )
    scalars = [name for name, kind in features.kinds.items() if kind != "vector"]
    if 0 < len(scalars) < len(features.kinds):
        yield (
            f"The distance counts {quote_few(scalars)} beside the embedding. "
            f"If it should not, give {option('group')} or {option('drop')}."
        )


def date_columns(features: Features) -> list[str]:
    """Return the features that hold dates, or did before `load` made numbers of them. Durations do not count."""
    frame = features.table.frame
    return [
        name
        for name, kind in features.kinds.items()
        if name in frame.attrs.get("dates", ()) or (kind == "date" and frame[name].dtype.kind != "m")
    ]


def date_warnings(features: Features) -> Iterator[str]:
    """Warn of dates among the features of rows that are tested on each other, whatever their order in time."""
    if names := date_columns(features):
        yield (
            f"The features include dates, in {quote_few(names)}, and later rows vote for earlier ones. If the rows to "
            f"predict will come after these, sweep with {option('time', names[0])}."
        )


def unseen_category_warnings(train: Features, test: Features) -> Iterator[str]:
    """Warn of a test set's categories that no training row has."""
    unseen = [
        f"{quote_few(sorted(new), 3)} in {name!r}"
        for name, parsed in test.parsed.items()
        if parsed.categories and (new := {*parsed.categories} - {*train.parsed[name].categories})
    ]
    if unseen:
        yield (
            f"No training row has these categories of {test.table.source}: {'; '.join(unseen[:5])}. Each differs from "
            f"all known ones. Check that both sets spell them alike.{encoding_hint(test.parser.reading)}"
        )


def last_column_warnings(features: Features, reading: Reading) -> Iterator[str]:
    """Warn if the last feature of rows without a target could hold classes, since a sweep would take it for those."""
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
            f"Give {option('target', name)} to leave it out, or {option(parsed.kind, name)} if it is a feature."
        )


# Warnings about the classes


def unseen_class_warnings(train: Examples, test: Examples, reading: Reading) -> Iterator[str]:
    """Warn of a test set's classes that no training row has, and suggest the `relabel` that would join them."""
    in_train, in_test = (np.bincount(part.label, minlength=len(train.class_names)) for part in (train, test))
    if not (unseen := (in_test > 0) & (in_train == 0)).any():
        return
    example = relabel_text({**(reading.relabel or {}), as_text(train.class_names[unseen][0]).strip(): "NAME"})
    remedy = f"If the training set has another NAME for it, give {option('relabel', example)}."
    yield (
        f"No training row has the class {quote_few(train.class_names[unseen].tolist())}, so "
        f"{in_test[unseen].sum():,} of the test rows count as wrong. {remedy}"
    )


def relabel_warnings(targets: Sequence[pd.Series], reading: Reading) -> Iterator[str]:
    """Warn of old names under `relabel` that no row has. A mere respelling is let pass, as a test set may need it."""
    if relabel := reading.relabel:
        classes = {as_text(name).strip() for column in targets for name in column.dropna().unique()}
        absent = [old for old in relabel if old not in classes]
        if unused := [old for old in absent if loose_name(old) != loose_name(as_text(relabel[old]))]:
            yield (
                f"{option('relabel')}: no row has the class {quote_few(unused)}. "
                f"The classes as read are {quote_few(sorted(classes))}."
            )


def _sample_rows(examples: Examples) -> slice:
    """Return evenly spaced rows, or the first ones of a stream."""
    return slice(None, None, len(examples) // SAMPLE_ROWS + 1) if in_memory(examples.values) else slice(SAMPLE_ROWS)
