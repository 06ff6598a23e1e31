"""Races a fitted EveryKClassifier against scikit-learn's, at several sizes of batch: python benchmarks/estimator.py"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from race import Contender, gaussians, machine, race, timed
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from everyk import EveryKClassifier

K = 11
CASES: dict[str, tuple[int, int, Callable[[np.ndarray], Any], Callable[[np.ndarray], Any]]] = {
    "1 row": (1, 100, np.asarray, np.asarray),
    "1 row, all float64": (1, 100, np.float64, np.float64),
    "1 float64 row, float32 training rows": (1, 20, np.asarray, np.float64),
    "1 row of a DataFrame": (1, 100, pd.DataFrame, pd.DataFrame),
    "32 rows": (32, 30, np.asarray, np.asarray),
    "512 rows": (512, 4, np.asarray, np.asarray),
    "10,000 rows": (10_000, 1, np.asarray, np.asarray),
}
"""Rows in a call, calls in a turn, and the forms of the training rows and of the batch."""


def contender(model: Any, batches: list[Any]) -> Contender:
    def predict(threads: int) -> np.ndarray:
        if isinstance(model, EveryKClassifier):
            model.set_params(workers=threads)
        with threadpool_limits(threads):
            return np.concatenate([model.predict(batch) for batch in batches])

    return predict


def agree(ours: np.ndarray, theirs: np.ndarray) -> None:
    """scikit-learn's rounding may swap two neighbours that are almost equally far."""
    assert np.mean(ours == theirs) > 0.99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=256)
    parser.add_argument("--turns", type=int, default=5)
    asked = parser.parse_args()
    X, y = gaussians(asked.rows, asked.columns)
    print(
        f"{machine()}\n{asked.rows:,} x {asked.columns} training rows, k={K}; milliseconds for each call of predict\n"
    )
    print(
        "| batch | everyk | scikit-learn | times as fast | everyk's first call |\n| --- | ---: | ---: | ---: | ---: |"
    )
    fitted = {}
    for name, (rows, calls, training_form, batch_form) in CASES.items():
        if training_form not in fitted:
            models = EveryKClassifier(K, "majority", scale="none"), KNeighborsClassifier(K)
            fitted[training_form] = [model.fit(training_form(X), y) for model in models]
        ours, theirs = fitted[training_form]
        batches = [*map(batch_form, np.split(gaussians(rows * calls, asked.columns, seed=1)[0], calls))]
        first = timed(ours.predict, batches[0])[0]
        outcome = race(contender(ours, batches), contender(theirs, batches), agree, asked.turns)
        each = 1000 / calls
        print(
            f"| {name} | {outcome.ours * each:.2f} | {outcome.theirs * each:.2f} | {outcome.ratio:.2f} "
            f"| {1000 * first:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
