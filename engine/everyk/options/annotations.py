"""The types that options take in Python. None always stands for an option's default."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

Location = str | os.PathLike[str]
"""A path or a URL."""
Several = str | int | Iterable[Any]
"""One value, an iterable of values, or text that lists them with commas."""
Column = str | int
"""A column's name, or its position where columns have no names."""
PerRow = Any
"""A column; or an array with a value for each row, or a file of them."""
ByClass = Mapping[Any, Any] | str
"""A new name for some classes, by their old names; or text such as `low.=low,high.=high`."""
ByColumn = Mapping[Any, float] | str
"""A number for some columns, by their names; or text such as `age=2,height=0.5`."""
