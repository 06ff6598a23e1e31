"""Dates in the patterns of Java's SimpleDateFormat, which ARFF declares."""

import re

import pandas as pd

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
