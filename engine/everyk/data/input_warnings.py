"""Signs in the features that a result will mislead, though the input could be read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from everyk.arrays import Array, in_memory, written_columns
from everyk.data.cells import as_text
from everyk.data.examples import Examples
from everyk.data.features import Features
from everyk.data.labels import FEW_CLASSES, likeness
from everyk.data.notation import MISSING, NUMBER
from everyk.data.roles import TARGET_NAMES, encoding_hint
from everyk.data.table import RawTable, normalise_name, quote_few
from everyk.options.reading import Reading, relabel_text

SAMPLE_ROWS, SAMPLE_COLUMNS = 2000, 500
FEW_ROWS = 20
"""Below this many rows, any pattern may be chance."""
QUANTITY = re.compile(r"\W?\d[\d.,]* ?[^\d\s.,]+|\d+(:\d\d)+")
CODE_LIKE_NA = re.compile("[A-Z]{2}")
IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|key)|unnamed: \d+|row.?(names?|number)"
    r"|(sample|serial|case|patient|record|subject)(.?code)?.?(no\.?|nr|number|code))|.*[a-z]I[dD]"
)
SERIAL_FROM = 10_000
"""Whole numbers of this size that hardly repeat, in a first column without a name, are taken for sample numbers."""


def column_warnings(examples: Examples) -> Iterator[str]:
    columns = examples.columns
    if not columns.tabular:
        return
    rows = sampled(examples)
    sample, label, row = examples.values[rows], examples.label[rows], examples.row[rows]
    names = list(enumerate(columns.names))
    if len(names) > SAMPLE_COLUMNS:
        names = names[: SAMPLE_COLUMNS // 2] + names[-SAMPLE_COLUMNS // 2 :]
    sample = written_columns(sample, np.array([at for at, _ in names], int))
    for at, (_, name) in enumerate(names):
        present = np.isfinite(sample[:, at])
        values, categories = sample[present, at].astype(float), columns.nominal.get(name)
        if name == ("1" if examples.target == "0" else "0") and categories is None and _is_serial(values):
            yield (
                f"Column {name} has no name and looks like a sample number, yet counts as a feature. Give --id {name} "
                f"or --drop {name}, or --group {name} if rows with one number belong together."
            )
        elif _is_identifier(name, values, row[present], is_nominal=categories is not None):
            yield f"Column {name!r} looks like an identifier or a saved index, yet counts as a feature. " + (
                f"Its values repeat: give --group {name!r} if rows with one value belong together, or --drop {name!r}."
                if len(np.unique(values)) < len(values)
                else f"Give --id {name!r} or --drop {name!r}, or --group {name!r} if several rows have one value."
            )
        elif examples.numbers is None and _tells_class(values, label[present], is_nominal=categories is not None):
            grouping = f"If it names a patient or the like, whose rows vote for each other, give --group {name!r}. "
            yield (
                f"Column {name!r} gives the class away: it alone tells the class of every row checked. "
                + grouping * (len(categories or ()) > len(examples.class_names))
                + f"If it is not known before the class is, give --drop {name!r}."
            )
        elif categories and len(categories) > FEW_ROWS and all(QUANTITY.fullmatch(text) for text in categories[:100]):
            yield (
                f"Column {name!r} is read as {len(categories):,} unrelated categories, such as {quote_few(categories[:2])}. "
                "If they are quantities, write them as plain numbers."
            )
        elif categories and (alike := look_alikes(categories[:SAMPLE_ROWS])):
            yield f"Column {name!r} has categories that look alike: {alike}. If they are the same, spell them alike."


def sampled(examples: Examples) -> slice:
    return slice(None, None, len(examples) // SAMPLE_ROWS + 1) if in_memory(examples.values) else slice(SAMPLE_ROWS)


def repeated_id_warning(examples: Examples) -> str:
    """A warning if identifiers repeat and there are no groups; else empty."""
    if examples.id is None or examples.group is not None:
        return ""
    ids = pd.Series(examples.id, dtype=None if examples.id.dtype.kind in "iu" else object)
    if not len(repeats := ids[ids.duplicated() & (ids != "")]):
        return ""
    return (
        f"Identifiers repeat, such as {quote_few(repeats.unique()[:3].tolist())}. An id only names its row, so rows with "
        "one id are each other's neighbours. If they belong together, give that column as --group."
    )


def _is_identifier(name: str, values: Array, row: Array, *, is_nominal: bool) -> bool:
    if len(values) < 3 or (values != np.round(values)).any():
        return False
    distinct = len(np.unique(values))
    is_unique = distinct > 0.9 * len(values)
    if IDENTIFIER.fullmatch(name):
        return is_unique or name.lower() == "id" or (name.lower().endswith("id") and distinct >= FEW_ROWS)
    return len(values) >= FEW_ROWS and (is_unique if is_nominal else np.ptp(values - row) == 0)


def _is_serial(values: Array) -> bool:
    """Whether nearly all are different whole numbers, which are large or in order."""
    if len(values) < FEW_ROWS or values.min() < 0 or (values != np.round(values)).any():
        return False
    is_ordered = np.median(values) >= SERIAL_FROM or (np.diff(values) >= 0).all()
    return bool(is_ordered and len(np.unique(values)) > 0.9 * len(values))


def _tells_class(values: Array, label: Array, *, is_nominal: bool) -> bool:
    """Whether each category has one class, or each class a range of numbers to itself."""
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


def kind_warnings(features: Features) -> Iterator[str]:
    for name, parsed in features.parsed.items():
        if parsed.code:
            yield (
                f"Column {name!r} is read as numbers, though {parsed.code!r} looks like a code. "
                f"Give --nominal {name!r} or --numeric {name!r}."
            )
        if parsed.lost_na and any(CODE_LIKE_NA.fullmatch(text) for text in parsed.categories[:SAMPLE_ROWS]):
            yield (
                f"In column {name!r}, 'NA' is read as missing, beside codes such as {quote_few(parsed.categories[:3])}. "
                "Give --keep-values NA if it is one of them, or --na-values NA if not."
            )
    sparse = {
        name: each for name, each in features.parsed.items() if each.stored is not None and each.kind == "numeric"
    }
    if gaps := [name for name, parsed in sparse.items() if np.isnan(parsed.values[-1])]:
        yield f"What the sparse columns {quote_few(gaps)} leave out is NaN, so it is missing. If it is 0, use .fillna(0)."
    plain = [name for name, kind in features.kinds.items() if kind != "vector"]
    if 0 < len(plain) < len(features.kinds):
        yield f"The distance counts {quote_few(plain)} beside the embedding. If it should not, give --id, --group or --drop."


def date_columns(features: Features) -> list[str]:
    """The features that hold dates, or did before `load` made numbers of them. Durations are none."""
    frame = features.table.frame
    return [
        name
        for name, kind in features.kinds.items()
        if name in frame.attrs.get("dates", ()) or (kind == "date" and frame[name].dtype.kind != "m")
    ]


def date_warning(features: Features) -> Iterator[str]:
    """For rows that are tested on each other, without `time`."""
    if names := date_columns(features):
        yield (
            f"The features include dates, in {quote_few(names)}, and later rows vote for earlier ones. If the rows to "
            f"predict will come after these, sweep with --time {names[0]!r}."
        )


def unseen_categories(train: Features, test: Features) -> Iterator[str]:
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


def look_alikes(names: Iterable[str]) -> str:
    groups = defaultdict(list)
    for name in names:
        groups[likeness(name)].append(name)
    return "; ".join([quote_few(group) for group in groups.values() if len(group) > 1][:5])


# JOINED Warnings about the target: that the wrong column was taken for it, or that its classes are misspelled.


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


def class_comes_first(examples: Examples, table: RawTable, reading: Reading) -> Iterator[str]:
    """For columns without names whose last, of numbers, became the target, while an early one looks like classes."""
    target, columns = examples.target, examples.columns
    if reading.target or reading.task == "regression" or reading.labels or not target.isdigit():
        return
    if target not in table.names or not all(re.fullmatch(NUMBER, as_text(n)) for n in examples.class_names):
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


def mostly_unlabelled(examples: Examples, table: RawTable, reading: Reading) -> Iterator[str]:
    """For a last column that became the target, though it may hold remarks."""
    target = examples.target
    is_chosen = (
        reading.target or target in table.targets or normalise_name(target) in TARGET_NAMES or target not in table.names
    )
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
        yield f"In the target, {quote_few(words)} is a class name. If it means no label, give --na-values {words[0]!r}."


def unseen_classes(train: Examples, test: Examples, reading: Reading) -> Iterator[str]:
    seen, asked = (np.bincount(part.label, minlength=len(train.class_names)) for part in (train, test))
    if not (unseen := (asked > 0) & (seen == 0)).any():
        return
    names, known = ([as_text(name) for name in train.class_names[mask].tolist()] for mask in (unseen, seen > 0))
    alike = {likeness(name): name for name in known}
    if new := {name.strip(): alike[likeness(name)] for name in names[:SAMPLE_COLUMNS] if likeness(name) in alike}:
        given = {old: new.get(name, name) for old, name in (reading.relabel or {}).items()}
        remedy = f"If they are only spelled differently, give --relabel {relabel_text(new | given)!r}."
    else:
        example = relabel_text({**(reading.relabel or {}), names[0].strip(): "NAME"})
        remedy = f"If the training set has another NAME for it, give --relabel {example!r}."
    yield (
        f"No training row has the class {quote_few(train.class_names[unseen].tolist())}, so {asked[unseen].sum():,} "
        f"of the test rows count as wrong. {remedy}"
    )
