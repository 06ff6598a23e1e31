"""Signs in the features that a result will mislead, though the input could be read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from everyk.arrays import Array, in_memory, written_columns
from everyk.data.examples import Examples
from everyk.data.features import Features
from everyk.data.labels import likeness
from everyk.data.roles import encoding_hint
from everyk.data.table import some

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
                f"Column {name!r} is read as {len(categories):,} unrelated categories, such as {some(categories[:2])}. "
                "If they are quantities, write them as plain numbers."
            )
        elif categories and (alike := look_alikes(categories[:SAMPLE_ROWS])):
            yield f"Column {name!r} has categories that look alike: {alike}. If they are the same, spell them alike."


def sampled(examples: Examples) -> slice:
    return slice(None, None, len(examples) // SAMPLE_ROWS + 1) if in_memory(examples.values) else slice(SAMPLE_ROWS)


def repeated_ids(examples: Examples) -> str:
    """A warning if identifiers repeat and there are no groups; else empty."""
    if examples.id is None or examples.group is not None:
        return ""
    ids = pd.Series(examples.id, dtype=None if examples.id.dtype.kind in "iu" else object)
    if not len(repeats := ids[ids.duplicated() & (ids != "")]):
        return ""
    return (
        f"Identifiers repeat, such as {some(repeats.unique()[:3].tolist())}. An id only names its row, so rows with "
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
                f"In column {name!r}, 'NA' is read as missing, beside codes such as {some(parsed.categories[:3])}. "
                "Give --keep-values NA if it is one of them, or --na-values NA if not."
            )
    sparse = {
        name: each for name, each in features.parsed.items() if each.stored is not None and each.kind == "numeric"
    }
    if gaps := [name for name, parsed in sparse.items() if np.isnan(parsed.values[-1])]:
        yield f"What the sparse columns {some(gaps)} leave out is NaN, so it is missing. If it is 0, use .fillna(0)."
    plain = [name for name, kind in features.kinds.items() if kind != "vector"]
    if 0 < len(plain) < len(features.kinds):
        yield f"The distance counts {some(plain)} beside the embedding. If it should not, give --id, --group or --drop."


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
            f"The features include dates, in {some(names)}, and later rows vote for earlier ones. If the rows to "
            f"predict will come after these, sweep with --time {names[0]!r}."
        )


def unseen_categories(train: Features, test: Features) -> Iterator[str]:
    unseen = [
        f"{some(sorted(new), 3)} in {name!r}"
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
    return "; ".join([some(group) for group in groups.values() if len(group) > 1][:5])
