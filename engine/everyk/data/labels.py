"""Classes, groups and identifiers: the columns that describe a row without being features."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data import limits
from everyk.data.cells import as_text
from everyk.data.notation import NUMBER, NUMBER_LIKE, is_vectors
from everyk.data.readers.memory import to_pandas
from everyk.data.table import RawTable, normalise_name, quote_few
from everyk.errors import EverykError
from everyk.options.reading import Reading

FEW_CLASSES = 20
"""Up to this many values are taken for classes, whatever they look like."""
DECIMAL = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+(e[+-]\d\d+)?)?")
"""A number as programs write it. `007` and `1E5` may be codes."""


def per_row(values: Any, what: str, table: RawTable) -> pd.Series:
    """A user's sequence as a column of `table`."""
    values = to_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
        if array.ndim != 1 and array.shape[1:] != (1,):
            raise EverykError(f"{what} must have one value for each row, but its shape is {array.shape}.")
        values = array.ravel().astype(object if array.dtype.kind == "T" else array.dtype.newbyteorder("="), copy=False)
    column = pd.Series(values, copy=False).reset_index(drop=True)
    column.attrs = getattr(values, "attrs", {})
    if len(column) != len(table):
        raise EverykError(f"{what} has {len(column):,} values, but {table.source} has {len(table):,} rows.")
    return column.rename(what) if column.name is None else column


def shared_codes(columns: Sequence[pd.Series], reading: Reading, role: str) -> tuple[list[Array], Array]:
    """Each column as positions in the sorted values of all of them, with -1 where it has none; and those values."""
    missing = {"", "?", *reading.na_values} - {*reading.keep_values}
    codes, names = [], []
    for column in columns:
        if is_vectors(column):
            raise EverykError(f"Column {column.name!r} holds lists, but a class or group is one value. Give --target.")
        positions, distinct = pd.factorize(column)
        absent = {*reading.na_values} if column.dtype == "category" else missing
        codes.append(positions)
        own = _relabelled(distinct.tolist(), reading.relabel or {}) if role == "target" else distinct.tolist()
        names.append([None if as_text(name).strip() in absent else name for name in own])

    names = _one_type(names)
    known = sorted({name for part in names for name in part if name is not None})
    if all(isinstance(name, str) and re.fullmatch(NUMBER, name) for name in known):
        known.sort(key=float)
    place = {None: -1} | {name: at for at, name in enumerate(known)}
    lookups = [np.array([*(place[name] for name in part), -1], np.int32) for part in names]
    return [lookup[part] for lookup, part in zip(lookups, codes, strict=True)], _as_array(known, columns[0])


def _relabelled(names: list[Any], new: Mapping[str, Any]) -> list[Any]:
    """Classes that are numbers stay numbers, though the command line gives their new names as text."""

    def renamed(old: Any) -> Any:
        if (name := new.get(as_text(old).strip())) is None:
            return old
        return _number(name) if isinstance(old, int | float) and DECIMAL.fullmatch(str(name)) else name

    return list(map(renamed, names)) if new else names


def _number(name: Any) -> int | float:
    return float(name) if "." in str(name) else int(name)


def unused_names(columns: Sequence[pd.Series], reading: Reading) -> Iterator[str]:
    """A warning for old names under `relabel` that no row has. Another spelling of a class may be a test set's."""
    if new := reading.relabel:
        found = {as_text(name).strip() for column in columns for name in column.dropna().unique()}
        if unused := [old for old in new if old not in found and likeness(old) != likeness(as_text(new[old]))]:
            yield f"--relabel: no row has the class {quote_few(unused)}. The classes as read are {quote_few(sorted(found))}."


def likeness(name: str) -> str:
    """What names share that differ only in case, spaces or a full stop."""
    return normalise_name(name).removesuffix(".")


def _one_type(names: list[list[Any]]) -> list[list[Any]]:
    """Numbers stay numbers unless text is among them. Then the spellings of one number are joined."""
    if all(isinstance(name, int | float | None) for part in names for name in part):
        return names
    texts = [[None if name is None else as_text(name) for name in part] for part in names]
    present = {name for part in texts for name in part}
    whole = {name: name[:-2] for name in present if name and re.fullmatch(r"-?\d+\.0", name) and name[:-2] in present}
    texts = [[whole.get(name, name) if name else name for name in part] for part in texts]
    shortest = _shortest_spellings(texts)
    return [[shortest.get(name, name) if name else name for name in part] for part in texts]


def _shortest_spellings(texts: list[list[str | None]]) -> dict[str, str]:
    """Of the numbers that columns write differently, as `numpy.savetxt` writes 1 as `1.000000000000000000e+00`.

    If one column has both `1.1` and `1.10`, its names are codes, and nothing is joined.
    """
    spellings = defaultdict(set)
    for part in texts if len(texts) > 1 else ():
        numbers = {name: _number(name) for name in part if name and DECIMAL.fullmatch(name)}
        if len({*numbers.values()}) < len(numbers):
            return {}
        for name, number in numbers.items():
            spellings[number].add(name)
    return {name: min(sorted(names), key=len) for names in spellings.values() for name in names}


def _as_array(names: list[Any], column: pd.Series) -> Array:
    if names and isinstance(names[0], str):
        return _texts(names, column)
    is_unsigned = names and all(type(name) is int for name in names) and min(names) >= 0 and 2**63 <= max(names) < 2**64
    array = np.array(names, np.uint64 if is_unsigned else None)
    is_exact = array.dtype != object and (array.dtype.kind != "f" or array.tolist() == names)
    return array if is_exact else text_array([as_text(name) for name in names])


def _texts(names: list[str], column: pd.Series, codes: Array | None = None) -> Array:
    if len(longest := max(names, key=len)) > limits.NAME_LENGTH:
        raise EverykError(
            f"Column {column.name!r} has a value of {len(longest):,} characters, {quote_few([longest])}; "
            f"the limit for a name is {limits.NAME_LENGTH:,}. Is it the right column?"
        )
    return text_array(names, codes)


def identifiers(column: pd.Series) -> Array:
    column = column.infer_objects()
    if column.dtype.kind in "iu" and not column.hasnans:
        return np.asarray(column.to_numpy(getattr(column.dtype, "numpy_dtype", None)))
    codes, distinct = pd.factorize(column)
    return _texts([*map(as_text, distinct), ""], column, codes)


def is_declared_nominal(column: pd.Series, reading: Reading) -> bool:
    return normalise_name(str(column.name)) in map(normalise_name, reading.nominal) or column.dtype == "category"


def looks_numeric(names: Array) -> bool:
    """Whether classes may be the values of a quantity: all are numbers, and they are many or have fractions."""
    texts = [as_text(name) for name in names[:: len(names) // 1000 + 1].tolist()]
    are_numbers = all(re.fullmatch(NUMBER_LIKE, text) for text in texts)
    return are_numbers and (len(names) > FEW_CLASSES or any(re.search(r"[.,]\d*[1-9]", text) for text in texts))


def check_classes(names: Array, label: Array, target: str, table: RawTable, *, trusted: bool, tested: bool) -> None:
    """Refuse a target that is not a classification. With `trusted` the user has said that it is nominal."""
    counts = np.bincount(label + 1, minlength=len(names) + 1)[1:]
    used, rows = names[counts > 0], int(counts.sum())
    subject = f"The target {target!r} of {table.source}"
    if len(used) < 2:
        found = f"only one class, {quote_few(used.tolist())}" if len(used) else "no labels"
        raise EverykError(f"{subject} has {found}. Two classes are needed; is --target the right column?")
    if len(names) > limits.CLASSES:
        remedy = f"Check --target.{_if_quantity(names)}"
        raise EverykError(f"{subject} has {len(names):,} classes; the limit is {limits.CLASSES:,}. {remedy}")
    if names.dtype.kind == "f" and len(infinite := np.flatnonzero(np.isinf(names) & (counts > 0))):
        raise EverykError(f"{subject} is infinite in {table.where(int(np.argmax(label == infinite[0])))}.")
    if trusted or len(used) <= FEW_CLASSES:
        return
    fractions = [name for name in map(as_text, used) if re.fullmatch(r"[+-]?\d*[.,]\d*[1-9]\d*([eE].*)?", name)]
    if 2 * len(fractions) > len(used) or (not tested and len(used) > 0.9 * rows):
        raise EverykError(
            f"{subject} has {len(used):,} different values in {rows:,} rows, such as {quote_few(used[:3].tolist())}, so it "
            f"looks continuous or like an identifier.{_if_quantity(names)} Name the class with --target, "
            f"or give --nominal {target!r} if these are classes."
        )


def _if_quantity(names: Array) -> str:
    return " To predict it, sweep with --task regression; bag, local-k and value take classes only." * looks_numeric(
        names
    )


# JOINED Arrays of names. NumPy pads each to the longest, so where that would waste memory they are Python strings instead.


PIECE = 1 << 20
"""Bytes of padded text that are never worth saving, and that are hashed at a time."""
WIDEST = 256
"""Longer names are not padded even if all are as long, since NumPy takes four bytes for each character."""


def text_array(names: Sequence[str], codes: Array | None = None) -> Array:
    """`names`, or `names[codes]`: as fixed-width text, or as objects if padding would be wasteful.

    Both forms hold the same values. The objects' dtype records the width, which thus outlasts a selection of rows.
    """
    chosen = slice(None) if codes is None else codes
    lengths = np.fromiter(map(len, names), np.int64, len(names))
    width = int(lengths.max(initial=1))
    if not (is_wasteful(width, lengths[chosen]) and all(map(_has_utf8, names))):
        return np.array(names, str)[chosen]
    # Fixed-width text cannot end in a null character.
    return np.array([name.rstrip("\0") for name in names], np.dtype(object, metadata={"width": width}))[chosen]


def is_wasteful(width: int, lengths: Array) -> bool:
    """Whether texts of these `lengths`, padded to `width`, take much more memory than they need."""
    return 4 * width * len(lengths) > PIECE and width > min(WIDEST, 64 + 2 * float(lengths.mean()))


def fixed_width_bytes(vector: Array) -> Iterator[bytes]:
    """The bytes of a vector, in pieces. Text of variable length gives those that it would have at a fixed width."""
    dtype = vector.dtype
    if dtype.kind == "O":
        width = dtype.metadata["width"] if dtype.metadata else max(map(len, vector), default=1)
        dtype = np.dtype(f"U{width}")
    step = max(1, PIECE // dtype.itemsize)
    for start in range(0, len(vector), step):
        yield vector[start : start + step].astype(dtype, copy=False).tobytes()


def _has_utf8(name: str) -> bool:
    """A store keeps variable-length text as UTF-8, which has no lone surrogates. File names can hold them."""
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)
