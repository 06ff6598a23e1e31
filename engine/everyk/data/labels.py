"""Encoding the columns that name something, such as classes, groups and identifiers, and holding their names.

A training set and its test set may come from different programs, so one name may have several types and spellings.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data import limits
from everyk.data.cells import as_text
from everyk.data.notation import NUMBER, is_vectors
from everyk.data.table import quote_few
from everyk.errors import EverykError, option
from everyk.options.reading import Reading

FEW_CLASSES = 20
"""Up to this many values are taken for classes, unless there is evidence of a quantity."""
DECIMAL = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d+(e[+-]\d\d+)?)?")
"""A number as programs write it. `007` and `1E5` may be codes."""
PIECE_BYTES = 1 << 20
"""This many bytes of padded text are never worth saving, and are hashed at a time."""
WIDEST_PADDING = 256
"""Longer names are not padded even if all are as long, since NumPy takes four bytes for each character."""


def shared_codes(
    columns: Sequence[pd.Series], reading: Reading, rename: Callable[[int, Any], Any] | None = None
) -> tuple[list[Array], Array]:
    """Return each column as positions in the sorted values of all of them, with -1 where it has none; and those values.

    `rename` takes a column's position and one of its values, and returns that value's name, or None for none.
    """
    missing = {"", "?", *reading.na_values} - {*reading.keep_values}
    codes, names = [], []
    for at, column in enumerate(columns):
        refuse_lists(column)
        positions, distinct = pd.factorize(column)
        absent = {*reading.na_values} if column.dtype == "category" else missing
        codes.append(positions)
        values = [rename(at, name) for name in distinct.tolist()] if rename else distinct.tolist()
        names.append([None if name is None or as_text(name).strip() in absent else name for name in values])

    names = _unify_types(names)
    known = sorted({name for part in names for name in part if name is not None})
    if all(isinstance(name, str) and re.fullmatch(NUMBER, name) for name in known):
        known.sort(key=float)
    position = {None: -1} | {name: at for at, name in enumerate(known)}
    lookups = [np.array([*(position[name] for name in part), -1], np.int32) for part in names]
    return [lookup[part] for lookup, part in zip(lookups, codes, strict=True)], _names_as_array(known, columns[0])


def refuse_lists(column: pd.Series) -> None:
    if is_vectors(column):
        raise EverykError(
            f"Column {column.name!r} holds lists, but a class or group is one value. Give {option('target')}."
        )


def identifiers(column: pd.Series) -> Array:
    """Return a column as integers if it holds only those, and else as text, which is empty where a value is missing."""
    column = column.infer_objects()
    if column.dtype.kind in "iu" and not column.hasnans:
        return np.asarray(column.to_numpy(getattr(column.dtype, "numpy_dtype", None)))
    codes, distinct = pd.factorize(column)
    return _checked_text_array([*map(as_text, distinct), ""], column, codes)


def count_names(column: pd.Series, spell: Callable[[str], str] = str) -> Counter[str]:
    """Return the number of rows that have each value, by its text."""
    refuse_lists(column)
    rows: Counter[str] = Counter()
    for name, count in column.value_counts(sort=False).items():
        rows[spell(as_text(name))] += count
    return rows


def relabelled(old: Any, relabel: Mapping[str, Any]) -> Any:
    """Return a class's new name. A number stays a number, though the command line gives its new name as text."""
    if (new := relabel.get(as_text(old).strip())) is None:
        return old
    return _to_number(new) if isinstance(old, int | float) and DECIMAL.fullmatch(str(new)) else new


def _to_number(name: Any) -> int | float:
    return float(name) if "." in str(name) else int(name)


def _unify_types(names: list[list[Any]]) -> list[list[Any]]:
    """Turn the names of all columns into text, unless all are numbers. The spellings of one number are joined."""
    if all(isinstance(name, int | float | None) for part in names for name in part):
        return names
    texts = [[None if name is None else as_text(name) for name in part] for part in names]
    present = {name for part in texts for name in part}
    whole = {name: name[:-2] for name in present if name and re.fullmatch(r"-?\d+\.0", name) and name[:-2] in present}
    texts = [[whole.get(name, name) if name else name for name in part] for part in texts]
    shortest = _shortest_spellings(texts) if len(texts) > 1 else {}
    return [[shortest.get(name, name) if name else name for name in part] for part in texts]


def _shortest_spellings(texts: list[list[str | None]]) -> dict[str, str]:
    """Map each spelling of a number to its shortest in any column. `numpy.savetxt` writes 1 as `1.000...e+00`.

    If one column has both `1.1` and `1.10`, its names are codes, and nothing is joined.
    """
    spellings = defaultdict(set)
    for part in texts:
        numbers = {name: _to_number(name) for name in part if name and DECIMAL.fullmatch(name)}
        if len({*numbers.values()}) < len(numbers):
            return {}
        for name, number in numbers.items():
            spellings[number].add(name)
    return {name: min(sorted(names), key=len) for names in spellings.values() for name in names}


def _names_as_array(names: list[Any], column: pd.Series) -> Array:
    """Return names as an array of their own type. Numbers that no NumPy type holds exactly become text."""
    if names and isinstance(names[0], str):
        return _checked_text_array(names, column)
    is_unsigned = names and all(type(name) is int for name in names) and min(names) >= 0 and 2**63 <= max(names) < 2**64
    array = np.array(names, np.uint64 if is_unsigned else None)
    is_exact = array.dtype != object and (array.dtype.kind != "f" or array.tolist() == names)
    return array if is_exact else text_array([as_text(name) for name in names])


def _checked_text_array(names: list[str], column: pd.Series, codes: Array | None = None) -> Array:
    if len(longest := max(names, key=len)) > limits.NAME_LENGTH:
        raise EverykError(
            f"Column {column.name!r} has a value of {len(longest):,} characters, {quote_few([longest])}; "
            f"the limit for a name is {limits.NAME_LENGTH:,}. Is it the right column?"
        )
    return text_array(names, codes)


# Arrays of names. NumPy pads each name to the longest, so where that would waste memory they hold Python strings.


def text_array(names: Sequence[str], codes: Array | None = None) -> Array:
    """Return `names`, or `names[codes]`, as fixed-width text, or as objects if padding would be wasteful.

    Both forms hold the same values. The objects' dtype records the width, which thus outlasts a selection of rows.
    """
    chosen = slice(None) if codes is None else codes
    lengths = np.fromiter(map(len, names), np.int64, len(names))
    width = int(lengths.max(initial=1))
    if not (is_wasteful(width, lengths[chosen]) and all(map(_fits_utf8, names))):
        return np.array(names, str)[chosen]
    # Fixed-width text cannot end in a null character.
    return np.array([name.rstrip("\0") for name in names], np.dtype(object, metadata={"width": width}))[chosen]


def is_wasteful(width: int, lengths: Array) -> bool:
    """Tell whether texts of these `lengths`, padded to `width`, take much more memory than they need."""
    return 4 * width * len(lengths) > PIECE_BYTES and width > min(WIDEST_PADDING, 64 + 2 * float(lengths.mean()))


def fixed_width_bytes(vector: Array) -> Iterator[bytes]:
    """Yield a vector's bytes in pieces, for a hash. Both forms of a `text_array` give those of the fixed-width one."""
    dtype = vector.dtype
    if dtype.kind == "O":
        width = dtype.metadata["width"] if dtype.metadata else max(map(len, vector), default=1)
        dtype = np.dtype(f"U{width}")
    step = max(1, PIECE_BYTES // dtype.itemsize)
    for start in range(0, len(vector), step):
        yield vector[start : start + step].astype(dtype, copy=False).tobytes()


def _fits_utf8(name: str) -> bool:
    """Tell whether a store can keep a name at variable length. UTF-8 has no lone surrogates, but file names can."""
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)
