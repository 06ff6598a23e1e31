"""Numbers as people write them: decimal commas, grouped thousands, signs of money and percent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.options.reading import Reading

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT")

SPACES = " '\u00a0\u202f\u2019"
MINUS = "\u2212"
SIGNS = "$€£¥%"
NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)"
NUMBER_LIKE = rf"[(+\-{MINUS}{SIGNS} ]*[.,]?\d[\d.,{SPACES}]*([eE][+-]?\d+)?[{SIGNS})\-]*"
"""What a person would take for a number, whether or not its value is clear."""
CODE = r"0\d\d+"
"""Digits that are more likely a code, such as a postcode, than a quantity."""


def missing_words(reading: Reading) -> list[str]:
    return sorted({*MISSING, *reading.na_values} - {*reading.keep_values})


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    thousands: str = ""
    is_known: bool = False
    """Whether the decimal mark was given or proved, and is no mere default."""

    @classmethod
    def shown_by(cls, cells: Iterable[str], reading: Reading, sep: str | None, usual: Self | None = None) -> Self:
        """The marks that the user gave, or else those that `cells` prove, or else the `usual` ones.

        `1,234` proves nothing. Nor does `1.234`, which is a doubt where semicolons separate the cells.
        """
        other = {".": ",", ",": "."}
        text = pd.Series(list(cells), dtype="str").str.replace(f"[{SPACES}{SIGNS}{MINUS}()+-]", "", regex=True)

        def groups(mark: str) -> bool:
            return bool(text.str.fullmatch(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+[{other[mark]}]\d+").any())

        def divides(mark: str) -> bool:
            fractions = text[text.str.fullmatch(rf"\d*[{mark}]\d+([eE]\d+)?")]
            return groups(other[mark]) or not fractions.str.fullmatch(r"[1-9]\d{0,2}.\d{3}").all()

        if reading.thousands:
            return cls(other[reading.thousands], reading.thousands, True)
        if reading.decimal:
            return cls(reading.decimal, other[reading.decimal], True)
        if decimal := next(filter(divides, ".,"), None):
            shown = cls(decimal, other[decimal] if groups(other[decimal]) else "", True)
            return usual if usual and usual.decimal == decimal and usual.thousands else shown
        if usual and usual.is_known:
            return usual
        return cls("," if sep == ";" and text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").any() else ".")

    def plain(self, text: pd.Series) -> Array | None:
        """The cells as numbers if all are written plainly, or else None."""
        cells = pa.array(text)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        try:
            # A failing cast still visits every cell, so a few go first.
            pc.cast(cells[:16], pa.float64())
            return np.asarray(pc.cast(cells, pa.float64()))
        except pa.ArrowInvalid:
            return None

    def numbers(self, text: pd.Series) -> Array:
        """The value of each cell, and NaN where it is not clearly a number."""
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
