"""The tables of `predict` and `explain` for Python: with the caller's index, and numbered classes as numbers."""

from typing import Any

import pandas as pd

from everyk.data.labels import DECIMAL


def for_caller(table: pd.DataFrame, new: Any, from_file: bool = False) -> pd.DataFrame:
    """Fit the answers or the explanation for the rows `new` to the caller's own data.

    Only classes that came `from_file` may turn from text into numbers. Those that the caller passed must equal theirs.
    """
    of_classes = table.select_dtypes("category")
    classes = of_classes.iloc[:, 0].cat.categories if of_classes.shape[1] else pd.Index([], dtype="str")
    numbers = as_numbers(classes) if from_file and classes.inferred_type == "string" else classes
    if numbers.dtype.kind in "iuf":
        for name, column in of_classes.items():
            values = numbers.array if column.notna().all() else pd.array(numbers.to_numpy())
            table[name] = values.take(column.cat.codes.to_numpy(), allow_fill=True)
        if "set" in table:
            number_of = dict(zip(classes.tolist(), numbers.tolist(), strict=True))
            table["set"] = table["set"].map(lambda names: [number_of[name] for name in names])
    return table.set_axis(new.index[table["example"]]) if isinstance(new, pd.DataFrame | pd.Series) else table


def as_numbers(classes: pd.Index) -> pd.Index:
    """Return the classes as numbers, unless one is a word or a code such as `007`, or two would become one."""
    if not all(DECIMAL.fullmatch(name.removeprefix("+")) for name in classes):
        return classes
    numbers = pd.Index([float(name) if "." in name else int(name) for name in classes])
    return numbers if numbers.is_unique else classes
