"""Races a fitted EveryKClassifier against scikit-learn's, at several sizes of batch: python benchmarks/estimator.py"""

import argparse
import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from race import Contender, Outcome, gaussians, machine, race, timed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from everyk import EveryKClassifier, open_model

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


def opening(turns: int, rows: int = 1_000_000, columns: int = 128) -> None:
    """Time the way from a saved model to its first answer, with the files in the page cache; and then additions."""
    import faiss

    (X, y), (new, labels) = gaussians(rows, columns), gaussians(100 * turns, columns, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        EveryKClassifier(K, "majority", scale="none").fit(X, y).save(store := f"{folder}/model.zarr")
        (index := faiss.IndexFlatL2(columns)).add(X)
        faiss.write_index(index, file := f"{folder}/index.faiss")
        del X, index
        outcome = race(
            lambda threads: open_model(store).predict(new[:1]),
            lambda threads: np.bincount(y[faiss.read_index(file).search(new[:1], K)[1][0]]).argmax(),
            agree,
            turns,
        )
        model = open_model(store)
    print(
        f"{rows:,} x {columns}, from the file to the first answer: everyk {outcome.ours:.2f} s, FAISS "
        f"{outcome.theirs:.2f} s, so {outcome.ratio:.2f} times as fast (goal: 0.5)"
    )
    model.predict(new)

    def add(start: int) -> None:
        model.partial_fit(new[start : start + 100], labels[start : start + 100]).predict(new[:1])

    times = [timed(add, start)[0] for start in range(0, len(new), 100)]
    print(f"Adding 100 rows and answering one: {1000 * np.median(times):.0f} ms")


def report(work: str, peer: str, outcome: Outcome, calls: int, goal: float) -> None:
    ours, theirs, missed = 1000 * outcome.ours / calls, 1000 * outcome.theirs / calls, outcome.ratio < goal
    spread = f"{min(outcome.ratios):.2f}-{max(outcome.ratios):.2f}"
    figures = f"{ours:.1f} | {theirs:.1f} | {outcome.ratio:.2f} | {spread} | {goal:.2g}{', missed' * missed}"
    print(f"| {work} | {peer} | {figures} |", flush=True)


def against_faiss(turns: int, rows: int = 1_000_000, columns: int = 128) -> None:
    """Both indexes are built before the timing. FAISS's time includes a vote, which is next to nothing."""
    import faiss

    X, y = gaussians(rows, columns)
    (index := faiss.IndexFlatL2(columns)).add(X)
    model = EveryKClassifier(K, "majority", scale="none").fit(X, y)
    model.predict(X[:1000])  # A few small batches would not build the index.
    peer = SimpleNamespace(predict=lambda new: [np.bincount(each).argmax() for each in y[index.search(new, K)[1]]])
    for size, calls in ((100, 1), (1, 20)):
        batches = np.split(gaussians(size * calls, columns, seed=1)[0], calls)
        outcome = race(contender(model, batches), contender(peer, batches), agree, turns)
        report(f"{size} against {rows:,} x {columns}", "`faiss.IndexFlatL2`", outcome, calls, 4)


def mixed_table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A table like one of customers: 12 measurements, one of them with gaps, 11 counts, 3 categories and a date."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({f"measure{at}": rng.normal(size=rows) for at in range(12)})
    table = table.assign(**{f"count{at}": rng.lognormal(2, 1, rows).round().astype(int) for at in range(11)})
    table = table.assign(**{f"kind{at}": pd.Categorical(rng.choice([*"abcdef"], rows)) for at in range(3)})
    table["joined"] = pd.Timestamp("2012-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    table.loc[::90, "measure0"] = np.nan
    return table, np.asarray(table.measure1 + table.measure2 + (table.kind0 == "a") + rng.normal(size=rows) > 1.5)


def against_boosting(turns: int, rows: int = 2000, calls: int = 50) -> None:
    """Each call gets a DataFrame of one row. The peer cannot read dates, so it is given them as numbers."""
    table, y = mixed_table(rows + calls)
    numbers = table.assign(joined=table.joined.astype("int64"))
    peer = HistGradientBoostingClassifier().fit(numbers[:rows], y[:rows])
    theirs, ours = ([each[at : at + 1] for at in range(rows, rows + calls)] for each in (numbers, table))

    def are_alike(one: np.ndarray, other: np.ndarray) -> None:
        assert np.mean(one == other) > 0.7  # They are different models.

    for tune, goal in ((False, 1), (True, 1 / 3)):
        model = EveryKClassifier(calibrate=True, tune=tune).fit(table[:rows], y[:rows])
        outcome = race(contender(model, ours), contender(peer, theirs), are_alike, turns)
        blend = f", a blend of {int(model.tuning_.blended.sum())}" if tune else ""
        work = f"1 against {rows:,} x {table.shape[1]}, mixed, calibrated{blend}"
        report(work, "`HistGradientBoostingClassifier`", outcome, calls, goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=256)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--opening", action="store_true", help="race open_model against faiss.read_index instead")
    parser.add_argument("--serving", action="store_true", help="race FAISS's index and gradient boosting instead")
    asked = parser.parse_args()
    if asked.serving:
        print(f"{machine()}\n| rows | peer | everyk ms | peer ms | times as fast | range | goal |\n{'| --- ' * 7}|")
        against_faiss(asked.turns)
        against_boosting(asked.turns)
        return
    if asked.opening:
        print(machine())
        opening(asked.turns)
        return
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
