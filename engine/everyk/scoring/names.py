"""Class names and identifiers as columns of a table, in which no name is padded to the length of the longest."""

from typing import Any

import pandas as pd

from everyk.scoring.runs import Run

PIECE = 1 << 23
"""Bytes of fixed-width text that are read at a time."""


def names_in(run: Run, variable: str) -> Any:
    """A vector such as `class_name`, `id` or `train_id`, to be indexed by positions.

    Text comes as a pandas array of strings, whichever way it is stored. Numbers come as a NumPy array.
    """
    if not run.has(variable) or (stored := run.result.variables[variable]).dtype.kind not in "UOT" or stored.ndim != 1:
        return run.read(variable)

    def read() -> Any:
        step = max(1, PIECE // stored.dtype.itemsize)
        parts = (stored[start : start + step] for start in range(0, max(1, len(stored)), step))
        pieces = (run.loaded(part).values.astype(object) for part in parts)
        return pd.concat([pd.Series(piece, dtype="str") for piece in pieces]).array

    return run.keep(("names", variable), read)
