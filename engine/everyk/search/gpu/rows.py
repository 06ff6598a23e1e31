"""Rows as a GPU is given them."""

from dataclasses import dataclass

from everyk.arrays import Array

FOLD = 16
"""Products that are first judged by the least of them."""
ROW_STEP = FOLD * FOLD
"""Reference rows are padded to a multiple of this, and so is each slab of them, so that its products fold twice."""


@dataclass(frozen=True, eq=False)
class Rows:
    """In the host's memory. The GPU keeps its copy of a reference for as long as this object lives."""

    values: Array
    """(n or more, width) float16."""
    group: Array
    """(n,) exclusion groups."""
