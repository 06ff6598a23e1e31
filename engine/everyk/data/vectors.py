"""Columns whose cells are lists of numbers: as such, or as the text that pandas, NumPy and databases write of them."""

import re
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.data.numerals import NUMBER

CALLS = r"[\w.]+\(|,\s*\w+=[^)]*|\)"
"""What Python writes around numbers, as in `np.float32(0.5)` and `tensor([0.5], device='cpu')`."""
ENTRY = re.compile(rf"{NUMBER}|nan|\.\.\.")
FEWEST = 8
"""So many numbers make a vector, however they are written. Fewer may be a range, a date or a code."""
SAMPLE_CELLS = 20


def is_vectors(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.ArrowDtype):
        return hasattr(cells.dtype.pyarrow_dtype, "value_field")
    return cells.dtype == object and isinstance(next(iter(cells.dropna()), None), list | tuple | np.ndarray)


def is_vector_text(cells: pd.Series) -> bool:
    """Whether most of the first cells list equally many numbers: many, or fractions in square brackets."""
    if cells.dtype.kind not in "OU" or cells.dtype.name == "category":
        return False
    texts = (cell for cell in islice(cells.array, SAMPLE_CELLS) if isinstance(cell, str) and cell)
    if not (first := next(texts, "")).endswith(("]", "}", ")")) and len(first) < 2 * FEWEST - 1:
        return False
    sample = [first, *texts]
    lengths = Counter(
        len(entries)
        for text, entries in zip(sample, _entries(pa.array(sample)).to_pylist(), strict=True)
        if all(map(ENTRY.fullmatch, entries))
        and (len(entries) >= FEWEST or (len(entries) > 1 and re.search(r"(?s)\[.*\..*\]", text)))
    )
    return 2 * max(lengths.values(), default=0) > len(sample)


def as_lists(cells: pd.Series) -> Any:
    """As Arrow's lists. Text that is no list of numbers gives a null."""
    lists = pa.array(cells, from_pandas=True)
    if not (pa.types.is_string(lists.type) or pa.types.is_large_string(lists.type)):
        return lists
    entries = _entries(lists)
    try:
        return entries.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid:
        are_numbers = pc.match_substring_regex(pc.list_flatten(entries), f"^({NUMBER}|nan)$")
        wrong = np.isin(np.arange(len(entries)), pc.list_parent_indices(entries).filter(pc.invert(are_numbers)))
        return _entries(pc.if_else(wrong, None, lists)).cast(pa.list_(pa.float64()))


def _entries(text: Any) -> Any:
    if pc.any(pc.match_substring(text, "(")).as_py():
        text = pc.replace_substring_regex(text, CALLS, "")
    return pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(text, ",", " "), "[]{}( \n\r\t"))
