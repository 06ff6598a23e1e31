"""From the names in the option `weights` to the columns of the matrix."""

import re
from collections.abc import Iterable

import numpy as np

from everyk.data import Examples
from everyk.data.table import folded
from everyk.errors import EverykError, suggest
from everyk.metrics.metric import metric_named
from everyk.options.studies import StudyOptions
from everyk.options.weights import OTHERS


def column_weights(train: Examples, settings: StudyOptions) -> tuple[float, ...] | None:
    """The weight of each column of the matrix; None without the option."""
    if not (given := settings.weights):
        return None
    if not metric_named(settings.metric).takes_weights:
        raise EverykError(
            f"{settings.metric} takes no weights. Leave --weights out, or use a metric such as manhattan or gower."
        )
    weights = np.full(len(train.columns.names), given.get(OTHERS, 1.0))
    named = columns_named(train, [name for name in given if name != OTHERS], "weights")
    for name in sorted(named, key=lambda name: -len(named[name])):  # A vector first, and then its parts.
        weights[named[name]] = given[name]
    if not weights.any():
        raise EverykError("weights: every column has the weight 0, so all rows would tie. Give one a larger weight.")
    return tuple(weights.tolist())


def columns_named(train: Examples, names: Iterable[str], option: str) -> dict[str, list[int]]:
    """The matrix's columns that each name means. A column of vectors means all its parts."""
    exact: dict[str, list[int]] = {}
    for at, name in enumerate(train.columns.names):
        exact[name] = [at]
        if (part := re.fullmatch(r"(.*)\[\d+\]", name)) and train.columns.kinds.get(part[1]) == "vector":
            exact.setdefault(part[1], []).append(at)
    alike: dict[str, list[list[int]]] = {}
    for name, columns in exact.items():
        alike.setdefault(folded(name), []).append(columns)
    found = {}
    for name in names:
        if name not in exact and len(alike.get(folded(name), ())) != 1:
            raise EverykError(f"{option}: {train.name} has no feature {name!r}. {suggest(name, exact)}")
        found[name] = exact.get(name) or alike[folded(name)][0]
    return found
