"""everyk's whole call against its peers, in the same run: python benchmarks/speed.py [ROW ...] [--turns N]"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd
from race import CORES, Contender, gaussians, machine, peak_memory, race, timed
from scipy.spatial import cKDTree
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from threadpoolctl import threadpool_limits

import everyk

K = range(1, 52, 2)
GLASS = [str(Path(sys.executable).with_name("everyk")), "sweep", "uci:glass"]


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    goal: float | None
    ours: Contender
    theirs: Contender
    agree: Callable[[Any, Any], None]
    products: float = 0
    """Floating-point operations in the matrix products that everyk needs."""


def sweep(X: Any, y: Any, **options: Any) -> Contender:
    return lambda threads: everyk.sweep(X, y, k=K, rules=["majority", "inverse"], workers=threads, **options)


def limited(work: Callable[[], Any]) -> Contender:
    def run(threads: int) -> Any:
        with threadpool_limits(threads):
            return work()

    return run


def same_distances(ours: Any, theirs: np.ndarray) -> None:
    """Distances, since tied rows may come in any order. The tolerance is that of the peers' float32."""
    np.testing.assert_allclose(ours.distance, theirs[:, -51:], rtol=2e-3, atol=2e-3)


def against_faiss(work: str, goal: float | None, X: np.ndarray, y: Any, products: bool = True) -> Row:
    theirs = limited(lambda: faiss.knn(X, X, 52)[0])
    return Row(
        work,
        "`faiss.knn`",
        goal,
        sweep(X, y),
        theirs,
        lambda a, b: same_distances(a, np.sqrt(b.clip(0))),
        products * len(X) * X.size,
    )


def against_sklearn(work: str, goal: float, columns: int, rows: int, metric: str) -> Row:
    X, y = gaussians(rows, columns)
    theirs = limited(lambda: NearestNeighbors(n_neighbors=51, algorithm="brute", metric=metric).fit(X).kneighbors()[0])
    return Row(work, "scikit-learn's brute `kneighbors`", goal, sweep(X, y, metric=metric), theirs, same_distances)


def cosine() -> Row:
    X, y = gaussians(30_000, 384)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    theirs = limited(lambda: faiss.knn(unit, unit, 52, metric=faiss.METRIC_INNER_PRODUCT)[0])
    return Row(
        "leave-one-out, 30,000 x 384, cosine",
        "FAISS inner product",
        2,
        sweep(X, y, metric="cosine"),
        theirs,
        lambda a, b: same_distances(a, 1 - b),
        len(X) * X.size,
    )


def hold_out() -> Row:
    (X, y), test = gaussians(100_000, 128), gaussians(10_000, 128, seed=1)
    theirs = limited(lambda: faiss.knn(test[0], X, 51)[0])
    return Row(
        "100,000 training and 10,000 test rows x 128",
        "`faiss.knn`",
        1.5,
        sweep(X, y, test=test),
        theirs,
        lambda a, b: same_distances(a, np.sqrt(b)),
        2 * 10_000 * X.size,
    )


def few_columns(order: str = "") -> Row:
    X, y = gaussians(500_000, 3)
    if order:
        X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]
    theirs = lambda threads: cKDTree(X).query(X, 52, workers=threads)[0]  # noqa: E731
    return Row(
        f"leave-one-out, 500,000 x 3{order}",
        "SciPy's `cKDTree`",
        None if order else 1.5,
        sweep(X, y),
        theirs,
        same_distances,
    )


def folds() -> Row:
    X, y = gaussians(10_000, 16)
    grid = {"n_neighbors": list(K), "weights": ["uniform", "distance"]}
    split = PredefinedSplit(everyk.sweep(X, y, k=1, folds=10).fold.values)

    def theirs(threads: int) -> np.ndarray:
        return (
            GridSearchCV(KNeighborsClassifier(), grid, cv=split, n_jobs=threads, refit=False)
            .fit(X, y)
            .cv_results_["mean_test_score"]
        )

    def agree(ours: Any, scores: np.ndarray) -> None:
        np.testing.assert_allclose(ours.correct.mean("example").values.ravel(), scores, atol=3e-4)

    return Row(
        "ten folds, 10,000 x 16",
        "`GridSearchCV`, 52 settings",
        50,
        sweep(X, y, folds=10, vote_ties="first"),
        theirs,
        agree,
    )


def letter() -> Row:
    X, y = everyk.load("uci:letter")
    return against_faiss(
        "leave-one-out, `uci:letter`", 1, np.ascontiguousarray(X, np.float32), y.to_numpy(), products=False
    )


def binary() -> Row:
    X, y = gaussians(100_000, 12)
    return against_faiss("leave-one-out, 100,000 x 12 binary", 1, (X > 0).astype(np.float32), y, products=False)


def gower() -> Row:
    X, y = gaussians(30_000, 40)
    gaps = np.random.default_rng(1).random(X.shape) < 0.05
    values = np.where(gaps, np.nan, np.hstack([X[:, :20], np.digitize(X[:, 20:], [-0.8, -0.25, 0.25, 0.8])]))
    mixed = pd.DataFrame(values).astype({column: "category" if column >= 20 else np.float32 for column in range(40)})

    def agree(ours: Any, _: Any) -> None:
        for row in range(0, len(X), 1000):
            steps = np.abs(values - values[row])
            steps = np.hstack(
                [steps[:, :20] / (np.nanmax(values, 0) - np.nanmin(values, 0))[:20], steps[:, 20:].clip(max=1)]
            )
            np.testing.assert_allclose(ours.distance[row], np.sort(np.nanmean(steps, axis=1))[1:52], rtol=1e-6)

    work = "30,000 rows, 20 numeric and 20 nominal columns, 5% missing, `gower`"
    return Row(
        work,
        "everyk's `manhattan`, 40 numeric columns",
        0.5,
        sweep(mixed, y, metric="gower"),
        sweep(X, y, metric="manhattan"),
        agree,
    )


def start_up() -> Row:
    def command(*words: str) -> Contender:
        return lambda threads: subprocess.run(words, capture_output=True, text=True, check=True).stdout

    def agree(printed: str, _: str) -> None:
        assert f"{100 * everyk.sweep('uci:glass', k=1).correct.mean().item():.2f}" in printed

    imports = "import dask.array, xarray, numba, zarr"
    return Row(
        "`everyk sweep uci:glass`",
        f'`python -c "{imports}"`',
        1 / 1.5,
        command(*GLASS),
        command(sys.executable, "-c", imports),
        agree,
    )


def bagging() -> Row:
    (X, y), test = gaussians(10_000, 16), gaussians(5_000, 16, seed=1)

    def theirs(threads: int) -> np.ndarray:
        return (
            BaggingClassifier(KNeighborsClassifier(100, algorithm="brute"), 25, n_jobs=threads, random_state=0)
            .fit(X, y)
            .predict(test[0])
        )

    def agree(ours: Any, predicted: np.ndarray) -> None:
        assert (ours.predicted.sel(rule="sum").values.ravel() == predicted).mean() > 0.95  # The draws differ.

    work = "bagging, seven rules: 10,000 and 5,000 rows x 16, k=100, 25 replicas"
    return Row(
        work,
        "`BaggingClassifier`, one rule",
        15,
        lambda threads: everyk.bag(X, y, test=test, k=100, workers=threads),
        theirs,
        agree,
    )


def rearranged(how: str) -> Row:
    """The first row's work on less friendly input, against that row itself."""
    plain = gaussians(60_000, 64)
    X, y = gaussians(60_000, 64, apart={"sorted": 3, "clustered": 30, "far clusters": 30_000}[how])
    order = np.argsort(X[:, 0]) if how == "sorted" else np.argsort(y)
    X, y = X[order], y[order]

    def agree(ours: Any, _: Any) -> None:
        for row in range(0, len(X), 2000):
            np.testing.assert_allclose(
                ours.distance[row], np.sort(np.linalg.norm(X - X[row].astype(float), axis=1))[1:52], rtol=1e-9
            )

    return Row(
        f"leave-one-out, 60,000 x 64, {how}",
        "everyk on shuffled, overlapping classes",
        None,
        sweep(X, y),
        sweep(*plain),
        agree,
    )


ROWS: dict[str, Callable[[], Row]] = {
    "faiss": lambda: against_faiss("leave-one-out, 60,000 x 64", 2.5, *gaussians(60_000, 64)),
    "sklearn": partial(against_sklearn, "the same", 5, 64, 60_000, "euclidean"),
    "cosine": cosine,
    "hold-out": hold_out,
    "tree": few_columns,
    "folds": folds,
    "letter": letter,
    "binary": binary,
    "manhattan": partial(against_sklearn, "leave-one-out, 30,000 x 32, `manhattan`", 10, 32, 30_000, "manhattan"),
    "gower": gower,
    "start-up": start_up,
    "bagging": bagging,
    "sorted": partial(rearranged, "sorted"),
    "clustered": partial(rearranged, "clustered"),
    "far-clusters": partial(rearranged, "far clusters"),
    "sorted-tree": partial(few_columns, ", sorted"),
}


def sgemm_rate() -> float:
    square = gaussians(4096, 4096)[0]
    return 2 * 4096**3 / min(timed(np.dot, square, square)[0] for _ in range(4))


def extras() -> None:
    with tempfile.TemporaryDirectory() as cold:
        first, second = (
            timed(
                partial(
                    subprocess.run, GLASS, capture_output=True, check=True, env=os.environ | {"NUMBA_CACHE_DIR": cold}
                )
            )[0]
            for _ in range(2)
        )
    print(f"\nThe very first `everyk sweep uci:glass` takes {first:.1f} s, and the second {second:.1f} s.")
    peak = peak_memory("import everyk, race; everyk.sweep(*race.gaussians(60_000, 64), k='1-51:2')")
    print(f"A process that sweeps 60,000 x 64 peaks at {peak / 1e9:.2f} GB.")
    for rows, columns in ((20_000, 64), (100_000, 3)):
        small, large = (
            min(timed(sweep(*gaussians(n, columns)), CORES)[0] for _ in range(2)) for n in (rows, 10 * rows)
        )
        print(
            f"From {rows:,} to {10 * rows:,} rows x {columns}: {small:.2f} s to {large:.2f} s, {large / small:.0f} "
            "times as long."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}, extras; by default all")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    rate, names = sgemm_rate(), arguments.rows or [*ROWS, "extras"]
    print(f"{machine()}; sgemm {rate / 1e9:.0f} GFLOP/s\n")
    print(
        "| work | peer | everyk s | peer s | threads | times faster | range | goal | of sgemm |\n" + "| --- " * 9 + "|"
    )
    for row in (ROWS[name]() for name in names if name != "extras"):
        outcome = race(row.ours, row.theirs, row.agree, arguments.turns)
        cells = [
            *(row.work, row.peer, f"{outcome.ours:.2f}", f"{outcome.theirs:.2f}", "{}, {}".format(*outcome.threads)),
            *(f"**{outcome.ratio:.2f}**", f"{min(outcome.ratios):.2f}-{max(outcome.ratios):.2f}"),
            f"{row.goal:.3g}{'' if outcome.ratio >= row.goal else ', missed'}" if row.goal else "",
            f"{row.products / outcome.ours / rate:.0%}" if row.products else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    if "extras" in names:
        extras()


if __name__ == "__main__":
    main()
