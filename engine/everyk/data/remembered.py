"""The groups, times, folds and identifiers of an estimator's rows."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.data.features import Features
from everyk.data.inputs import Input, role_codes
from everyk.data.labels import identifiers, per_row
from everyk.data.roles import remembered_roles
from everyk.data.table import Table
from everyk.data.times import time_ranks
from everyk.errors import EverykError
from everyk.options.reading import Reading


def role_fields(X: Any, rows: int, groups: Any) -> dict[str, Array]:
    """Fields of `Examples`, from the columns whose roles `X` remembers. Any `groups` take the place of its own."""
    table, reading = Table("X", array=np.empty((rows, 0)), named=False, tabular=False), Reading()
    given = {role: per_row(X[name], role, table) for role, name in remembered_roles(X).items()}
    given |= {} if groups is None else {"group": per_row(groups, "groups", table)}
    inputs = [Input(table, Features(table, {}, reading), given)]
    coded = {
        "group": role_codes(inputs, "group", reading)[0],
        "fold": role_codes(inputs, "fold_column", reading)[0],
        "time": time_ranks(inputs),
    }
    fields = {name: codes[0] for name, codes in coded.items() if codes}
    for name, codes in fields.items():
        if codes.min() < 0:
            raise EverykError(f"Row {codes.argmin()} of X has no {name}. Give every row one, or leave such rows out.")
    return fields | ({"id": identifiers(given["id"])} if "id" in given else {})
