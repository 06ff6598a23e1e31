"""Dates, which count as numbers: days since 1970."""

import numpy as np
import pandas as pd

from everyk.arrays import Array

MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_LIKE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?|{MONTH} \d\d?, \d{{4}})([ T]\d\d?:\d\d.*)?"
)
DAYS = [
    *(
        mark.join(order)
        for mark in "/.-"
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *(mark.join(("%d", month, year)) for mark in " -" for month in ("%b", "%B") for year in ("%Y", "%y")),
    *("%Y/%m/%d", "%Y.%m.%d", "%b %d, %Y", "%B %d, %Y"),
]
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def days(moments: pd.Series) -> Array:
    """Dates or durations as days, and NaN where there is none."""
    if moments.dtype.kind != "m":
        moments = pd.to_datetime(moments, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(pd.to_timedelta(moments).to_numpy() / np.timedelta64(1, "D"))


def readings(text: pd.Series, given: str | None) -> dict[str, pd.Series]:
    """The dates under each of the formats that fit the most cells. More than one means that they are ambiguous."""

    def read(cells: pd.Series, pattern: str) -> pd.Series:
        return pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)

    first = text[text.str.fullmatch(DATE_LIKE)].head(5)
    patterns = [given] if given else ["ISO8601"]
    if read(first, patterns[0]).isna().all() and not given:
        patterns += [day + time for day in DAYS for time in TIMES if read(first, day + time).notna().any()]
    found = {pattern: read(text, pattern) for pattern in patterns}
    most = max(moments.count() for moments in found.values())
    return {pattern: moments for pattern, moments in found.items() if moments.count() == most}
