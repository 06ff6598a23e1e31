"""Numbers, dates and vectors as people and programs write them in text.

These functions recognise and convert such text. `cells.py` decides which of them a column needs.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.options.reading import Reading

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT")


def missing_words(reading: Reading) -> list[str]:
    """Return the cells that mean a missing value under these options."""
    return sorted({*MISSING, *reading.na_values} - {*reading.keep_values})


# Numbers, with decimal commas, grouped thousands, and signs of money and percent

SPACES = " '\u00a0\u202f\u2019"
MINUS = "\u2212"
SIGNS = "$€£¥%"
NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)"
NUMBER_LIKE = rf"[(+\-{MINUS}{SIGNS} ]*[.,]?\d[\d.,{SPACES}]*([eE][+-]?\d+)?[{SIGNS})\-]*"
"""What a person would take for a number, whether or not its value is clear."""
CODE = r"0\d\d+"
"""Digits that are more likely a code, such as a postcode, than a quantity."""


@dataclass(frozen=True)
class Notation:
    """The marks with which a file writes its numbers."""

    decimal: str = "."
    thousands: str = ""
    is_known: bool = False
    """Whether the decimal mark was given or proved, and is no mere default."""

    @classmethod
    def detect(cls, cells: Iterable[str], reading: Reading, sep: str | None, fallback: Self | None = None) -> Self:
        """Return the marks that the user gave, or else those that `cells` prove, or else the `fallback`.

        `1,234` proves nothing. Nor does `1.234` where semicolons separate the cells: the decimal mark is then taken to
        be a comma, so that such a cell is refused as unclear.
        """
        other = {".": ",", ",": "."}
        text = pd.Series(list(cells), dtype="str").str.replace(f"[{SPACES}{SIGNS}{MINUS}()+-]", "", regex=True)

        def marks_thousands(mark: str) -> bool:
            return bool(text.str.fullmatch(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+[{other[mark]}]\d+").any())

        def marks_decimals(mark: str) -> bool:
            fractions = text[text.str.fullmatch(rf"\d*[{mark}]\d+([eE]\d+)?")]
            return marks_thousands(other[mark]) or not fractions.str.fullmatch(r"[1-9]\d{0,2}.\d{3}").all()

        if reading.thousands:
            return cls(other[reading.thousands], reading.thousands, True)
        if reading.decimal:
            return cls(reading.decimal, other[reading.decimal], True)
        if decimal := next(filter(marks_decimals, ".,"), None):
            if fallback and fallback.decimal == decimal and fallback.thousands:
                return fallback
            return cls(decimal, other[decimal] if marks_thousands(other[decimal]) else "", True)
        if fallback and fallback.is_known:
            return fallback
        return cls("," if sep == ";" and text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").any() else ".")

    def parse_plain(self, text: pd.Series) -> Array | None:
        """Return the cells as numbers if all are written plainly, or else None. This is much faster than `parse`."""
        cells = pa.array(text)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        try:
            # A failing cast still visits every cell, so a few go first.
            pc.cast(cells[:16], pa.float64())
            return np.asarray(pc.cast(cells, pa.float64()))
        except pa.ArrowInvalid:
            return None

    def parse(self, text: pd.Series) -> Array:
        """Return the value of each cell, and NaN where it is not clearly a number."""
        text = text.str.replace(MINUS, "-").str.replace(r"^\((.+)\)$|^([^-]+)-$", r"-\1\2", regex=True)
        signs = [sign for sign in SIGNS if text.str.contains(sign, regex=False).any()]
        percent = text.str.endswith("%").to_numpy()
        if len(signs) == 1:
            text = text.str.replace(f"^([+-]?)[{signs[0]}][{SPACES}]?|[{SPACES}]?[{signs[0]}]$", r"\1", regex=True)
        marks = f"[{SPACES}{self.thousands}]"
        grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{self.decimal}]\d*)?")
        text = text.mask(grouped, text.str.replace(marks, "", regex=True))
        if self.decimal == ",":
            text = text.str.replace(".", "_").str.replace(",", ".")
        text = text.mask(percent, text + "e-2")
        return np.asarray(pc.cast(pa.array(text.where(text.str.fullmatch(NUMBER))), pa.float64()))


# Dates, which count as numbers: days since 1970

MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_LIKE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?|{MONTH} \d\d?, \d{{4}})([ T]\d\d?:\d\d.*)?"
)
DAY_FORMATS = [
    *(
        mark.join(order)
        for mark in "/.-"
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *(mark.join(("%d", month, year)) for mark in " -" for month in ("%b", "%B") for year in ("%Y", "%y")),
    *("%Y/%m/%d", "%Y.%m.%d", "%b %d, %Y", "%B %d, %Y"),
]
TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def to_days(dates: pd.Series) -> Array:
    """Return dates or durations as days, and NaN where one is missing."""
    if dates.dtype.kind != "m":
        dates = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(pd.to_timedelta(dates).to_numpy() / np.timedelta64(1, "D"))


def parse_dates(text: pd.Series, given_format: str | None) -> dict[str, pd.Series]:
    """Return the dates under each of the formats that fit the most cells. With more than one they may be ambiguous."""

    def parse(cells: pd.Series, pattern: str) -> pd.Series:
        return pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)

    first = text[text.str.fullmatch(DATE_LIKE)].head(5)
    patterns = [given_format or "ISO8601"]
    if parse(first, patterns[0]).isna().all() and not given_format:
        candidates = (day + time for day in DAY_FORMATS for time in TIME_FORMATS)
        patterns += [pattern for pattern in candidates if parse(first, pattern).notna().any()]
    by_format = {pattern: parse(text, pattern) for pattern in patterns}
    most = max(dates.count() for dates in by_format.values())
    return {pattern: dates for pattern, dates in by_format.items() if dates.count() == most}


# Vectors: cells that are lists of numbers, or the text that pandas, NumPy and databases write of those

PYTHON_CALLS = r"[\w.]+\(|,\s*\w+=[^)]*|\)"
"""What Python writes around numbers, as in `np.float32(0.5)` and `tensor([0.5], device='cpu')`."""
VECTOR_ENTRY = re.compile(rf"{NUMBER}|nan|\.\.\.")
SURE_VECTOR_LENGTH = 8
"""This many numbers make a vector, however they are written. Fewer may be a range, a date or a code."""
VECTOR_SAMPLE_CELLS = 20


def is_vectors(cells: pd.Series) -> bool:
    """Tell whether a column holds lists or arrays."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        return hasattr(cells.dtype.pyarrow_dtype, "value_field")
    return cells.dtype == object and isinstance(next(iter(cells.dropna()), None), list | tuple | np.ndarray)


def is_vector_text(cells: pd.Series) -> bool:
    """Tell whether most of the first cells list equally many numbers: many, or fractions in square brackets."""
    if cells.dtype.kind not in "OU" or cells.dtype.name == "category":
        return False
    texts = (cell for cell in islice(cells.array, VECTOR_SAMPLE_CELLS) if isinstance(cell, str) and cell)
    first = next(texts, "")
    if not first.endswith(("]", "}", ")")) and len(first) < 2 * SURE_VECTOR_LENGTH - 1:
        return False
    sample = [first, *texts]
    lengths = Counter(
        len(entries)
        for text, entries in zip(sample, _split_entries(pa.array(sample)).to_pylist(), strict=True)
        if all(map(VECTOR_ENTRY.fullmatch, entries))
        and (len(entries) >= SURE_VECTOR_LENGTH or (len(entries) > 1 and re.search(r"(?s)\[.*\..*\]", text)))
    )
    return 2 * max(lengths.values(), default=0) > len(sample)


def to_arrow_lists(cells: pd.Series) -> Any:
    """Return a column of vectors as Arrow's lists. Text that is no list of numbers gives a null."""
    lists = pa.array(cells, from_pandas=True)
    if not (pa.types.is_string(lists.type) or pa.types.is_large_string(lists.type)):
        return lists
    entries = _split_entries(lists)
    try:
        return entries.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid:
        are_numbers = pc.match_substring_regex(pc.list_flatten(entries), f"^({NUMBER}|nan)$")
        wrong = np.isin(np.arange(len(entries)), pc.list_parent_indices(entries).filter(pc.invert(are_numbers)))
        return _split_entries(pc.if_else(wrong, None, lists)).cast(pa.list_(pa.float64()))


def _split_entries(text: Any) -> Any:
    if pc.any(pc.match_substring(text, "(")).as_py():
        text = pc.replace_substring_regex(text, PYTHON_CALLS, "")
    return pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(text, ",", " "), "[]{}( \n\r\t"))
