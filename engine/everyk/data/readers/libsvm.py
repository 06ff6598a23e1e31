"""LIBSVM and SVMlight text, as scikit-learn reads it: on each line a label, and then `COLUMN:VALUE` for each entry."""

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from everyk.data import files
from everyk.data.readers.memory import from_sparse
from everyk.data.table import Table, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf))"
ROW = re.compile(rf"{NUMBER}(?:\s+qid:\d+)?(?:\s+\d{{1,10}}:{NUMBER})*+")


def looks_like_libsvm(head: str) -> bool:
    """By its first line that has an entry. Such files go by many names, and often by none."""
    rows = (words for line in head.splitlines() if len(words := _content(line).split()) > 1)
    label, entry, *_ = next(rows, ["", ""])
    return bool(re.fullmatch(rf"{NUMBER}(,{NUMBER})*", label) and re.fullmatch(rf"(qid|\d+):{NUMBER}", entry))


def refuse_as_cells(text: str, source: str) -> None:
    """Split at spaces, each entry would be a category. One alone in a row may be a time of day."""
    rows = [row for line in text.split("\n", 20)[:20] if (row := _content(line))]
    if all(map(ROW.fullmatch, rows)) and any(row.count(":") > 1 for row in rows):
        raise EverykError(f"{source} is LIBSVM text, which is read without options. Leave out --sep and --target.")


def read_libsvm(location: str, reading: Reading) -> Table:
    from sklearn.datasets import load_svmlight_file

    text = files.read_text(location, reading.encoding)
    try:
        matrix, label, query = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise EverykError(_damage(text, location) or f"Cannot read {location}: {error}") from None
    is_whole = (np.abs(label) < 2**53).all() and (label == label.round()).all()
    columns = {"label": label.astype(np.int64) if is_whole else label} | (
        {"qid": query} if len(query) == len(label) else {}
    )
    first = int(matrix.nnz > 0 and matrix.indices.min() > 0)
    table = from_sparse(matrix[:, 1:] if first else matrix, location)
    layout = ("Format: LIBSVM", f"Columns: numbered from {first}")
    return replace(table, frame=pd.DataFrame(columns), numbered_from=first, layout=layout)


def _content(line: str) -> str:
    return line.partition("#")[0].strip()


def _damage(text: str, location: str) -> str | None:
    """scikit-learn's errors name no line."""
    for number, line in enumerate(map(_content, text.split("\n")), 1):
        columns = [int(column) for column in re.findall(r"\s(\d{1,10}):", line)]
        if line and (not ROW.fullmatch(line) or (np.diff([-1, *columns, 2**31 - 1]) <= 0).any()):
            return (
                f"{location}, line {number}: {some([line])} is not a row of LIBSVM. "
                "Write one number for the label, and then COLUMN:VALUE by rising columns."
            )
    return None
