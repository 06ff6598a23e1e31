"""The baselines that tuned neighbours are compared with (the option `peers`): scikit-learn's models, untuned."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from everyk.arrays import Array

MAX_CATEGORIES = 32
"""So many of a column's commonest categories get an indicator each, and the others share one."""
_LARGEST = 1e30
"""New rows are clipped to this, since a forest converts them to float32."""
_MODEL_LOCK = threading.Lock()
"""A forest replaces the process's filters of warnings as it works, which two threads would leave in disorder."""


def baseline_answers(
    name: str, values: Array, n_numeric: int, target: Array, weight: Array, new: Iterable[Array], seed: int
) -> Iterator[Array]:
    """Fit the baseline `name` to `values`, (n, d), and answer each piece of `new` rows.

    With numbers as floats in `target`, the answers are (m,) estimates. With classes as integers, they are (m, c)
    probabilities of the classes that occur, in rising order.
    """
    is_regression, encoder = target.dtype.kind == "f", _encoder(n_numeric, values.shape[1])
    if target.min() == target.max():
        yield from (np.full(len(piece), target[0]) if is_regression else np.ones((len(piece), 1)) for piece in new)
        return
    with _MODEL_LOCK:
        model = _model(name, is_regression, seed % 2**32)
        encoded = encoder.fit_transform(values.astype(np.float64))
        model.fit(encoded, target, sample_weight=weight if np.ptp(weight) else None)
    for piece in new:
        with _MODEL_LOCK:
            encoded = encoder.transform(piece.astype(np.float64)).clip(-_LARGEST, _LARGEST)
            answers = model.predict(encoded) if is_regression else model.predict_proba(encoded)
        yield answers


def _encoder(n_numeric: int, columns: int) -> Any:
    """Return a transformer that imputes and standardises numbers. A missing nominal value is a category."""
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES + 1, sparse_output=False)
    return ColumnTransformer(
        [("numbers", numbers, list(range(n_numeric))), ("categories", categories, list(range(n_numeric, columns)))]
    )


def _model(name: str, is_regression: bool, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV

    if name == "forest":
        return (RandomForestRegressor if is_regression else RandomForestClassifier)(random_state=seed)
    return RidgeCV(np.logspace(-3, 5, 17)) if is_regression else LogisticRegression(max_iter=2000)
