"""Weka's ARFF, dense and sparse, and KEEL's. SciPy's reader and liac-arff each fail on some classic UCI files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from everyk.data import files, limits
from everyk.data.matrices import is_sparse_enough, refilled, sparse_arrays
from everyk.data.table import RawTable, categorical, quote_few
from everyk.errors import EverykError
from everyk.options.reading import Reading

TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}]|['"].*|[^\s,{}%]+""")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
KINDS = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "string": "string", "date": "date"}
KEEL_ROLES = ("@input", "@inputs", "@output", "@outputs")
POSITION = re.compile("[0-9]{1,9}")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Lines = Iterator[tuple[int, list[str]]]
Row = list[str] | dict[int, str]
"""All its tokens, or those of a sparse row by position."""


class Damage(Exception):
    """A line's number, and what is wrong with it."""


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    categories: tuple[str, ...] = ()
    date_format: str = "ISO8601"


def looks_like_arff(head: str) -> bool:
    """By its first line that is no comment. KEEL's files are named `.dat`."""
    return bool(re.match(r"(?i)(\s|%.*)*+@relation\s", head))


def read_arff(location: str, reading: Reading) -> RawTable:
    lines = _tokenised(files.read_text(location, reading.encoding))
    try:
        attributes, inputs, outputs = _header(lines)
        numbers, rows = _rows(lines, attributes)
        sparse = is_sparse_enough(sum(map(len, rows)) + len(rows), len(rows), len(attributes))
        limits.check_columns(len(attributes), location, sparse)
        columns = (_sparse_columns if sparse else _dense_columns)(attributes, rows, numbers)
        frame = pd.DataFrame({attribute.name: column for attribute, column in zip(attributes, columns, strict=False)})
    except Damage as damage:
        raise EverykError(f"{location}, line {damage.args[0]}: {damage.args[1]}") from None
    unused = tuple(name for name in frame.columns if inputs and name not in inputs and name not in outputs)
    layout = (f"Format: {'KEEL' if inputs or outputs else 'ARFF'}",)
    return RawTable(location, frame, lines=np.array(numbers), layout=layout, index=unused, targets=(*outputs,))


def _tokenised(text: str) -> Lines:
    for number, line in enumerate(text.split("\n"), 1):
        tokens = TOKEN.findall(line)
        if tokens and tokens[-1][0] == "%":
            tokens.pop()
        if tokens and tokens[-1][0] in "'\"" and not QUOTED.fullmatch(tokens[-1]):
            raise Damage(number, "a quote is never closed.")
        if tokens:
            yield number, ["?" if token == "<null>" else token for token in tokens] if "<null>" in line else tokens


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), token[1:-1], flags=re.DOTALL)


def _header(lines: Lines) -> tuple[list[Attribute], list[str], list[str]]:
    """The attributes, and the names of those that KEEL lists as inputs and as outputs."""
    attributes: dict[str, Attribute] = {}
    inputs: list[str] = []
    outputs: list[str] = []
    number = 1
    for number, (keyword, *tokens) in lines:
        if keyword.lower() == "@data" and attributes and not tokens:
            return list(attributes.values()), inputs, outputs
        if keyword.lower() == "@attribute" and len(tokens) >= 2:
            attribute = _attribute(number, *tokens)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise Damage(number, f"the attribute {attribute.name!r} is declared twice.")
        elif keyword.lower() in KEEL_ROLES:
            if unknown := [name for name in map(_unquoted, tokens) if name not in attributes]:
                raise Damage(number, f"{quote_few(unknown)} under `{keyword}` is not declared as an attribute.")
            (inputs if keyword.lower().startswith("@in") else outputs).extend(map(_unquoted, tokens))
        elif keyword.lower() != "@relation":
            raise Damage(
                number, f"expected `@attribute NAME TYPE`, or `@data` after those, not {quote_few([keyword])}."
            )
    raise Damage(number, "the file ends before `@data`.")


def _attribute(number: int, name: str, kind: str, *rest: str) -> Attribute:
    name, kind = _unquoted(name), kind.partition("[")[0] or kind  # A range may follow the type.
    if kind == "{":
        if rest[-1:] != ("}",):
            raise Damage(number, f"the categories of {name!r} do not end with `}}`.")
        return Attribute(name, "nominal", tuple(dict.fromkeys(map(_unquoted, rest[:-1]))))
    if kind.lower() not in KINDS:
        raise Damage(number, f"the type {quote_few([kind])} cannot be read. Use {', '.join(KINDS)} or {{categories}}.")
    if kind.lower() == "date" and rest:
        try:
            return Attribute(name, "date", date_format=translated(_unquoted(rest[0])))
        except KeyError as unknown:
            raise Damage(number, f"{unknown} in the date format of {name!r} cannot be read.") from None
    return Attribute(name, KINDS[kind.lower()])


def _rows(lines: Lines, attributes: list[Attribute]) -> tuple[list[int], list[Row]]:
    numbers: list[int] = []
    rows: list[Row] = []
    for number, tokens in lines:
        if "{" in tokens[1:]:
            raise Damage(number, "weights in braces are not supported. Remove them.")
        if tokens[0] != "{" and len(tokens) != len(attributes):
            raise Damage(number, f"{len(tokens)} values for {len(attributes)} attributes. Write ? for a missing one.")
        numbers.append(number)
        rows.append(_sparse_row(number, tokens, len(attributes)) if tokens[0] == "{" else tokens)
    return numbers, rows


def _sparse_row(number: int, tokens: list[str], width: int) -> dict[int, str]:
    if tokens[-1] != "}" or len(tokens) % 2:
        raise Damage(number, "a sparse row must read {POSITION VALUE, POSITION VALUE}.")
    for position in tokens[1:-1:2]:
        if not POSITION.fullmatch(position) or int(position) >= width:
            raise Damage(number, f"{quote_few([position])} is not a position from 0 to {width - 1}.")
    return dict(zip(map(int, tokens[1:-1:2]), tokens[2:-1:2], strict=True))


def _omitted(attribute: Attribute, written: Iterable[str]) -> str:
    """The token that a sparse row leaves out. Weka holds every value as a number, and leaves out 0.

    That is the first category, the first moment of 1970, or the first string that the file has for the attribute.
    """
    if attribute.kind == "string":
        return next((token for token in written if token != "?"), "?")
    if attribute.kind == "date":
        return _quoted(
            EPOCH.isoformat() if attribute.date_format == "ISO8601" else EPOCH.strftime(attribute.date_format)
        )
    return "0" if attribute.kind == "numeric" else _quoted(attribute.categories[0]) if attribute.categories else "?"


def _quoted(text: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def _tokens(attribute: Attribute, at: int, rows: list[Row]) -> list[str]:
    """Of the attribute at a position, for every row."""
    written = [row[at] if isinstance(row, list) else row.get(at) for row in rows]
    omitted = _omitted(attribute, filter(None, written))
    return [token or omitted for token in written]


def _dense_columns(attributes: list[Attribute], rows: list[Row], numbers: list[int]) -> Iterator[Any]:
    if all(isinstance(row, list) for row in rows):
        columns: Iterable[Any] = zip(*rows, strict=True)
    else:
        columns = (_tokens(attribute, at, rows) for at, attribute in enumerate(attributes))
    return (_column(attribute, tokens, numbers) for attribute, tokens in zip(attributes, columns, strict=False))


def _sparse_columns(attributes: list[Attribute], rows: list[Row], numbers: list[int]) -> Iterator[Any]:
    """Numeric and nominal attributes as sparse arrays. Any other, or one with a wrong value, is written out."""
    pairs = [pair for row in rows for pair in (enumerate(row) if isinstance(row, list) else row.items())]
    start, positions = np.cumsum([0, *map(len, rows)]), np.array([position for position, _ in pairs], np.int32)
    places = csr_array((np.arange(1, len(pairs) + 1), positions, start), (len(rows), len(attributes)))
    for at, (attribute, own) in enumerate(zip(attributes, sparse_arrays(places), strict=True)):
        tokens = [pairs[place - 1][1] for place in own.sp_values.tolist()]
        texts = [np.nan if token == "?" else _unquoted(token) for token in tokens]
        if attribute.kind == "numeric":
            values = np.array(list(map(_number, texts)))
            if np.isnan(values).sum() == tokens.count("?"):
                yield refilled(own, values, 0.0)
                continue
        elif attribute.categories and {*texts} <= {*attribute.categories, np.nan}:
            yield refilled(own, np.array(texts, object), attribute.categories[0])
            continue
        yield _column(attribute, _tokens(attribute, at, rows), numbers)


def _column(attribute: Attribute, tokens: Sequence[str], numbers: list[int]) -> Any:
    codes, distinct = pd.factorize(np.array(tokens, object))
    text = [None if token == "?" else _unquoted(token) for token in distinct]
    values: Any
    if attribute.kind == "numeric":
        values, expected = np.array([_number(word or "") for word in text]), "of type numeric"
    elif attribute.kind == "date":
        try:
            values = moments(pd.Series(text, dtype="str"), attribute.date_format).array
        except (ValueError, re.error):
            raise Damage(numbers[0], f"the date format of {attribute.name!r} cannot be read.") from None
        expected = "a date of the declared format"
    else:
        words = {word for word in text if word is not None}
        known = sorted(words if attribute.kind == "string" else words.intersection(attribute.categories))
        place: dict[str | None, int] = {word: at for at, word in enumerate(known)}
        values = pd.Categorical.from_codes([place.get(word, -1) for word in text], dtype=categorical(tuple(known)))
        expected = f"one of {quote_few(attribute.categories)}"
    for at in np.flatnonzero(pd.isna(values)):
        if text[at] is not None:
            line = numbers[np.argmax(codes == at)]
            raise Damage(line, f"{quote_few([text[at]])} in {attribute.name!r} is not {expected}. Write ? if missing.")
    return values.take(codes)


def _number(text: Any) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


# JOINED Dates in the patterns of Java's SimpleDateFormat, which ARFF declares.


PART = re.compile(r"''|'((?:[^']|'')+)'|([A-Za-z])\2*|%")
DIRECTIVES = {
    **{"y": "%Y", "yy": "%y", "yyy": "%Y", "M": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d", "D": "%j"},
    **{"E": "%a", "EEEE": "%A", "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "SSS": "%f"},
    **dict.fromkeys("zZX", "%z"),
}
"""A longer run of a letter than is listed means the same as the longest that is."""
ZONES = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}


def translated(pattern: str) -> str:
    """As `strptime` writes it. Raises a KeyError for letters that it has no directive for."""

    def directive(part: re.Match[str]) -> str:
        if not part[2]:
            return (part[1] or part[0]).replace("''", "'").replace("%", "%%")
        return DIRECTIVES[max((run for run in DIRECTIVES if part[0].startswith(run)), key=len, default=part[0])]

    return PART.sub(directive, pattern)


def moments(text: pd.Series, directives: str) -> pd.Series:
    """In UTC, and NaT where a date does not fit."""
    if "%z" in directives:
        text = text.str.replace(r"GMT(?=[+-])", "", regex=True)
        text = text.str.replace(rf"\b({'|'.join(ZONES)})\b", lambda zone: f"{ZONES[zone[0]]:+03}00", regex=True)
    return pd.to_datetime(text, format=directives, errors="coerce", utc=True)
