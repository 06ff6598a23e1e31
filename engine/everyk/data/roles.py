"""Which columns are the class, the features, and those with another role, such as the group."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from everyk.data.table import RawTable, normalise_name, quote_few
from everyk.errors import EverykError
from everyk.options.reading import ROLES, Reading

TARGET_NAMES = ("class", "label", "target")
ARRAY_TARGET_NAMES = (*TARGET_NAMES, "labels", "targets", "y")


@dataclass(frozen=True)
class Roles:
    columns: Mapping[str, str]
    """By role: those of `target` and the `ROLES` that the table has."""
    features: list[str]


def assign_roles(table: RawTable, reading: Reading, *, has_target: bool) -> Roles:
    """The roles in a training set. Without `has_target` its classes come from elsewhere."""
    for option in ("drop", "nominal", "numeric"):
        for name in getattr(reading, option):
            if name != reading.target:
                table.require(name, f"--{option}")
    columns = {role: table.require(name, f"--{role.replace('_', '-')}") for role, name in named_roles(reading).items()}
    taken = {*columns.values(), *table.find_all(reading.drop)}
    free = free_columns(table, taken)
    if reading.target is not None:
        target = table.require(reading.target, "--target") if has_target else table.find(reading.target)
    else:
        target = default_target(table, free) if has_target else None
    wanted = {*free, *table.find_all([*reading.nominal, *reading.numeric])} - {*taken, target}
    features = [name for name in table.names if name in wanted] if table.array is None else []
    return Roles({"target": target, **columns} if target else columns, features)


def free_columns(table: RawTable, taken: Collection[str | None] = ()) -> list[str]:
    """The columns that may be the class or features, though no option names them. An index is neither."""
    taken = {*taken, *table.index}
    return [name for name in table.names if name not in taken]


def named_roles(reading: Reading) -> dict[str, str]:
    """The column that the options give each of the `ROLES`, if any."""
    return {role: name for role in ROLES if (name := getattr(reading, role))}


def remembered_roles(data: object) -> dict[str, str]:
    """The roles that `load` left with a DataFrame, as far as it still has their columns."""
    if not isinstance(data, pd.DataFrame):
        return {}
    return {role: name for role, name in data.attrs.get("roles", {}).items() if name in data}


def named_target(table: RawTable, free: Sequence[str]) -> str | None:
    """The one of the columns `free` that the format marks as holding the classes, or else whose name says so."""
    customary = TARGET_NAMES if table.array is None else ARRAY_TARGET_NAMES
    named = [name for name in free if name in table.targets] or [
        name for name in free if normalise_name(name) in customary
    ]
    if len(named) > 1:
        raise EverykError(f"{table.source} has the columns {quote_few(named)}. Say which is the class with --target.")
    return named[0] if named else None


def default_target(table: RawTable, free: Sequence[str]) -> str:
    if named := named_target(table, free):
        return named
    if table.array is not None and len(free) != 1:
        if free:
            raise EverykError(f"{table.source} holds {quote_few(free)}. Say which is the class with --target.")
        raise EverykError(f"{table.source} holds no classes. Give them with --labels FILE, or as y in Python.")
    for name in reversed(free):
        if not table.trimmed or not table.frame[name].isin([""]).all():
            return name
    raise EverykError(f"{table.source} has no column left for the class. Check --drop, --group and --id.")


def match_features(table: RawTable, features: Sequence[str], others: Sequence[str], reading: Reading) -> dict[str, str]:
    """The column of a test set for each of the training set's `features`: by name, or by position if it has no names.

    `others` are its columns that have another role.
    """
    found = {name: column for name in features if (column := table.find(name)) is not None}
    if len(found) == len(features):
        return found
    free = free_columns(table, others)
    if len(free) == len(features) and (not table.named or all(name.isdigit() for name in features)):
        return dict(zip(features, free, strict=True))
    raise EverykError(
        f"{table.source} lacks the training set's columns {quote_few(name for name in features if name not in found)}; "
        f"it has {quote_few(table.names)}. Add them, or leave them out of both with --drop.{encoding_hint(reading)}"
    )


def encoding_hint(reading: Reading) -> str:
    """A sentence on encodings, for a message that two files' names or categories do not match; often empty."""
    hint = f" Both are read as {reading.encoding}. If the second has another encoding, give --test-encoding."
    return hint * (reading.encoding != "utf-8" and not reading.test_encoding)
