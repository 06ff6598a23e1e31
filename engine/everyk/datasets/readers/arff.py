"""Weka's ARFF, dense and sparse. SciPy's reader and liac-arff each fail on some of the classic UCI files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from everyk.datasets import files, limits
from everyk.datasets.table import Table, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{}]|['"].*|[^\s,{}%]+""")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
KINDS = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "string": "string", "date": "date"}
JAVA_DATES = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}

Lines = Iterator[tuple[int, list[str]]]


class Damage(Exception):
    """A line's number, and what is wrong with it."""


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    categories: tuple[str, ...] = ()
    date_format: str = "ISO8601"

    @property
    def omitted(self) -> str:
        """The token that a sparse row leaves out."""
        if self.categories:
            return "'" + re.sub(r"['\\]", r"\\\g<0>", self.categories[0]) + "'"
        return "0" if self.kind == "numeric" else "?"


def read_arff(location: str, reading: Reading) -> Table:
    lines = _tokenised(files.read_text(location, reading.encoding))
    try:
        attributes = _header(lines, location)
        numbers, rows = _rows(lines, attributes)
        columns = zip(attributes, zip(*rows, strict=True), strict=False)
        frame = pd.DataFrame({attribute.name: _column(attribute, tokens, numbers) for attribute, tokens in columns})
    except Damage as damage:
        raise EverykError(f"{location}, line {damage.args[0]}: {damage.args[1]}") from None
    return Table(location, frame, lines=np.array(numbers), layout=("Format: ARFF",))


def _tokenised(text: str) -> Lines:
    for number, line in enumerate(text.split("\n"), 1):
        tokens = TOKEN.findall(line)
        if tokens and tokens[-1][0] == "%":
            tokens.pop()
        if tokens and tokens[-1][0] in "'\"" and not QUOTED.fullmatch(tokens[-1]):
            raise Damage(number, "a quote is never closed.")
        if tokens:
            yield number, tokens


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), token[1:-1], flags=re.DOTALL)


def _header(lines: Lines, location: str) -> list[Attribute]:
    attributes: dict[str, Attribute] = {}
    number = 1
    for number, (keyword, *tokens) in lines:
        if keyword.lower() == "@data" and attributes and not tokens:
            return list(attributes.values())
        if keyword.lower() == "@attribute" and len(tokens) >= 2:
            attribute = _attribute(number, *tokens)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise Damage(number, f"the attribute {attribute.name!r} is declared twice.")
            limits.check_columns(len(attributes), location)
        elif keyword.lower() != "@relation":
            raise Damage(number, f"expected `@attribute NAME TYPE`, or `@data` after those, not {some([keyword])}.")
    raise Damage(number, "the file ends before `@data`.")


def _attribute(number: int, name: str, kind: str, *rest: str) -> Attribute:
    name = _unquoted(name)
    if kind == "{":
        if rest[-1:] != ("}",):
            raise Damage(number, f"the categories of {name!r} do not end with `}}`.")
        return Attribute(name, "nominal", tuple(dict.fromkeys(map(_unquoted, rest[:-1]))))
    if kind.lower() not in KINDS:
        raise Damage(number, f"the type {some([kind])} cannot be read. Use {', '.join(KINDS)} or {{categories}}.")
    if kind.lower() == "date" and rest:
        pattern = re.sub("|".join(JAVA_DATES), lambda part: JAVA_DATES[part[0]], _unquoted(rest[0]))
        return Attribute(name, "date", date_format=pattern.replace("SSS", "%f").replace("'", ""))
    return Attribute(name, KINDS[kind.lower()])


def _rows(lines: Lines, attributes: list[Attribute]) -> tuple[list[int], list[list[str]]]:
    omitted = [attribute.omitted for attribute in attributes]
    numbers: list[int] = []
    rows: list[list[str]] = []
    for number, tokens in lines:
        if "{" in tokens[1:]:
            raise Damage(number, "weights in braces are not supported. Remove them.")
        if tokens[0] == "{":
            if len(rows) * len(attributes) > limits.SPARSE_CELLS:
                raise Damage(number, f"written out, the rows pass the limit of {limits.SPARSE_CELLS:,} cells.")
            tokens = _dense(number, tokens, omitted)
        if len(tokens) != len(attributes):
            raise Damage(number, f"{len(tokens)} values for {len(attributes)} attributes. Write ? for a missing one.")
        numbers.append(number)
        rows.append(tokens)
    return numbers, rows


def _dense(number: int, tokens: list[str], omitted: list[str]) -> list[str]:
    if tokens[-1] != "}" or len(tokens) % 2:
        raise Damage(number, "a sparse row must read {POSITION VALUE, POSITION VALUE}.")
    row = omitted.copy()
    for position, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
        if not re.fullmatch("[0-9]{1,9}", position) or int(position) >= len(row):
            raise Damage(number, f"{some([position])} is not a position from 0 to {len(row) - 1}.")
        row[int(position)] = token
    return row


def _column(attribute: Attribute, tokens: Sequence[str], numbers: list[int]) -> pd.Series:
    codes, distinct = pd.factorize(np.array(tokens, object))
    text = pd.Series([None if token == "?" else _unquoted(token) for token in distinct], dtype="str")
    values: pd.Series
    if attribute.kind == "numeric":
        values = pd.Series([_number(value) for value in text.tolist()])
    elif attribute.kind == "date":
        try:
            values = pd.to_datetime(text, format=attribute.date_format, errors="coerce", utc=True)
        except (ValueError, re.error):
            raise Damage(numbers[0], f"the date format of {attribute.name!r} cannot be read.") from None
    else:
        values = (text if attribute.kind == "string" else text.where(text.isin(attribute.categories))).astype(
            "category"
        )
    if len(wrong := np.flatnonzero(values.isna() & text.notna())):
        expected = (
            f"one of {some(attribute.categories)}" if attribute.kind == "nominal" else f"of type {attribute.kind}"
        )
        line = numbers[np.argmax(codes == wrong[0])]
        raise Damage(line, f"{some([text[wrong[0]]])} in {attribute.name!r} is not {expected}. Write ? if missing.")
    return values.take(codes).reset_index(drop=True)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
