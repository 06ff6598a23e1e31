"""everyk's whole call against its peers, in the same run: python benchmarks/speed.py [ROW ...] [--turns N]

For the ratios on one core, run it under `taskset -c 0`.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from race import CORES, Contender, gaussians, low_dimensional, machine, peak_memory, race, timed

# isort: split
import faiss
import numpy as np
import pandas as pd
import torch
from real_data import fashion_mnist, wordnet
from scipy.spatial import cKDTree
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from threadpoolctl import threadpool_limits

import everyk

K = range(1, 52, 2)
PEER_QUERIES = 12_288
"""The peers search all rows for each lot of at most 4,096 queries, so their time is in proportion to the queries."""
Data = tuple[np.ndarray, np.ndarray]
GLASS = [str(Path(sys.executable).with_name("everyk")), "sweep", "uci:glass"]


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    goal: float | None
    ours: Contender
    theirs: Contender
    agree: Callable[[Any, Any], None]
    share: float = 1
    """The share of the queries that the peer is given. Its time is divided by this."""


def sweep(X: Any, y: Any, **options: Any) -> Contender:
    return lambda threads: everyk.sweep(X, y, k=K, rules=["majority", "inverse"], workers=threads, **options)


def limited(work: Callable[[], Any]) -> Contender:
    def run(threads: int) -> Any:
        with threadpool_limits(threads):
            return work()

    return run


def same_distances(ours: Any, theirs: np.ndarray) -> None:
    """Distances, since tied rows may come in any order. The tolerance is that of the peers' float32."""
    np.testing.assert_allclose(ours.distance[: len(theirs)], theirs[:, -51:], rtol=2e-3, atol=2e-3)


def share_of(queries: np.ndarray, most: int = PEER_QUERIES) -> np.ndarray:
    return queries if options.whole else queries[:most]


def against_faiss(
    work: str, goal: float | None, train: Data, test: Data | None = None, metric: str = "euclidean", **more: Any
) -> Row:
    """FAISS is given float32, and unit rows under cosine, outside its time.

    Leave-one-out on rows with copies needs `copies="vote"`, or everyk keeps those apart and finds other neighbours.
    """
    X, queries = (np.ascontiguousarray(rows, np.float32) for rows in (train[0], (test or train)[0]))
    asked, k = share_of(queries), 51 if test else 52
    if metric == "cosine":
        X, asked = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X, asked))
        theirs = limited(lambda: 1 - faiss.knn(asked, X, k, metric=faiss.METRIC_INNER_PRODUCT)[0])
    else:
        theirs = limited(lambda: np.sqrt(faiss.knn(asked, X, k)[0].clip(0)))
    ours = sweep(*train, test=test, metric=metric, **more)
    return Row(work, "`faiss.knn`", goal, ours, theirs, same_distances, len(asked) / len(queries))


def against_panorama(work: str, train: Data, test: Data, levels: int) -> Row:
    """FAISS's own pruned exact search. The rotation that it needs and its index are made outside its time."""
    X, d = train[0], train[0].shape[1]
    axes = np.linalg.eigh(np.cov(X[::10], rowvar=False))[1][:, ::-1].astype(np.float32)
    index = faiss.IndexFlatL2Panorama(d, levels, 512)
    index.add((X - X.mean(axis=0)) @ axes)
    asked = (share_of(test[0], 2048) - X.mean(axis=0)) @ axes
    theirs = limited(lambda: np.sqrt(index.search(asked, 51)[0].clip(0)))
    ours, share = sweep(*train, test=test), len(asked) / len(test[0])
    return Row(work, "`IndexFlatL2Panorama`", None, ours, theirs, same_distances, share)


def against_torch(work: str, train: Data, test: Data | None = None) -> Row:
    """PyTorch's float32 `addmm` and `topk`, whose BLAS is newer than that of FAISS's wheel. Its tiles are 64 MB."""
    X, queries = (torch.from_numpy(np.ascontiguousarray(rows, np.float32)) for rows in (train[0], (test or train)[0]))
    asked, k = share_of(queries), 51 if test else 52

    def nearest(chunk: torch.Tensor, squares: torch.Tensor) -> torch.Tensor:
        tiles = zip(squares.split(1 << 14), X.split(1 << 14), strict=True)
        estimates = (torch.addmm(square, chunk, rows.T, alpha=-2) for square, rows in tiles)
        best = torch.cat(
            [each.topk(min(k, each.shape[1]), largest=False, sorted=False).values for each in estimates], 1
        )
        return best.topk(k, largest=False).values + chunk.square().sum(1, keepdim=True)

    def theirs(threads: int) -> np.ndarray:
        torch.set_num_threads(threads)
        squares = torch.linalg.vector_norm(X, dim=1).square()
        return torch.cat([nearest(chunk, squares) for chunk in asked.split(1024)]).clamp(0).sqrt().numpy()

    ours = sweep(*train, test=test, metric="euclidean")
    return Row(work, "PyTorch's `addmm` and `topk`", None, ours, theirs, same_distances, len(asked) / len(queries))


def fashion(dtype: type = np.float32) -> tuple[Data, Data]:
    return fashion_mnist("train", dtype), fashion_mnist("t10k", dtype)


def sentences() -> tuple[Data, Data]:
    X, y = wordnet()
    return (X[:25_000], y[:25_000]), (X[25_000:], y[25_000:])


def hold_out(rows: int, queries: int, columns: int, goal: float | None) -> Row:
    work = f"{rows:,} to train, {queries:,} to test, x {columns}"
    return against_faiss(work, goal, gaussians(rows, columns), gaussians(queries, columns, seed=1))


def one_call(function: str) -> Row:
    """`neighbours` or `predict` on rows that everyk has not seen before, against FAISS's search for as many."""
    (X, y), queries = gaussians(500_000, 384), gaussians(100, 384, seed=1)[0]

    def ours(threads: int) -> np.ndarray:
        if function == "neighbours":
            return everyk.neighbours(X, queries, k=11, workers=threads).distance.values[:, 0]
        return everyk.predict((X, y), queries, k=11, workers=threads).distance.to_numpy()

    theirs, agree = limited(lambda: np.sqrt(faiss.knn(queries, X, 11)[0][:, 0])), np.testing.assert_allclose
    return Row(f"`{function}`, 500,000 + 100 x 384", "`faiss.knn`", 1, ours, theirs, partial(agree, rtol=2e-3))


def against_sklearn(work: str, goal: float, columns: int, rows: int, metric: str) -> Row:
    X, y = gaussians(rows, columns)
    asked, peer = share_of(X, 4096), NearestNeighbors(n_neighbors=52, algorithm="brute", metric=metric).fit(X)
    ours, theirs = sweep(X, y, metric=metric), limited(lambda: peer.kneighbors(asked)[0])
    return Row(work, "scikit-learn's brute `kneighbors`", goal, ours, theirs, same_distances, len(asked) / rows)


def few_columns(order: str = "") -> Row:
    X, y = gaussians(500_000, 3)
    if order:
        X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]
    theirs = lambda threads: cKDTree(X).query(X, 52, workers=threads)[0]  # noqa: E731
    return Row(
        f"leave-one-out, 500,000 x 3{order}",
        "SciPy's `cKDTree`",
        None if order else 3,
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
    rows = np.ascontiguousarray(X, np.float32), y.to_numpy()
    return against_faiss("leave-one-out, `uci:letter`", 1, rows, copies="vote")


def binary() -> Row:
    X, y = gaussians(100_000, 12)
    return against_faiss("leave-one-out, 100,000 x 12 binary", 1, ((X > 0).astype(np.float32), y))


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
    "fashion": lambda: against_faiss("Fashion-MNIST, hold-out", 3, *fashion()),
    "fashion-panorama": lambda: against_panorama("the same", *fashion(), levels=28),
    "fashion-torch": lambda: against_torch("the same", *fashion()),
    "fashion-uint8": lambda: against_faiss("the same, as uint8", None, *fashion(np.uint8)),
    "fashion-float16": lambda: against_faiss("the same, as float16", None, *fashion(np.float16)),
    "fashion-all": lambda: against_faiss("Fashion-MNIST, leave-one-out", 7, fashion_mnist("train")),
    "sentences": lambda: against_faiss(
        "WordNet, 30,000 x 384, cosine, leave-one-out", None, wordnet(), metric="cosine", copies="vote"
    ),
    "sentences-hold-out": lambda: against_faiss("WordNet, 25,000 and 5,000", None, *sentences(), metric="cosine"),
    "sentences-panorama": lambda: against_panorama("the same", *sentences(), levels=12),
    "wide": partial(hold_out, 100_000, 10_000, 384, 1.8),
    "wide-torch": lambda: against_torch("the same", gaussians(100_000, 384), gaussians(10_000, 384, seed=1)),
    "cosine": lambda: against_faiss(
        "leave-one-out, 30,000 x 384, cosine", 3.5, gaussians(30_000, 384), metric="cosine"
    ),
    "faiss": lambda: against_faiss("leave-one-out, 60,000 x 64", 4, gaussians(60_000, 64)),
    "torch": lambda: against_torch("the same", gaussians(60_000, 64)),
    "sklearn": partial(against_sklearn, "the same", 5, 64, 60_000, "euclidean"),
    "hold-out": partial(hold_out, 100_000, 10_000, 128, 1.5),
    "few-queries": partial(hold_out, 1_000_000, 100, 128, None),
    "few-queries-wide": partial(hold_out, 500_000, 100, 384, 1),
    "few-queries-neighbours": partial(one_call, "neighbours"),
    "few-queries-predict": partial(one_call, "predict"),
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


def growth() -> None:
    """Ten times the rows, under leave-one-out."""
    for what, draw, rows in (
        ("8 dimensions inside 128 columns", low_dimensional, 40_000),
        ("64 columns", partial(gaussians, columns=64), 20_000),
        ("3 columns", partial(gaussians, columns=3), 100_000),
    ):
        small, large = (
            min(timed(sweep(*draw(n)), CORES)[0] for _ in range(turns)) for n, turns in ((rows, 3), (10 * rows, 1))
        )
        print(f"{what}, {rows:,} to {10 * rows:,} rows: {small:.2f} s to {large:.2f} s, {large / small:.0f} times.")


def main() -> None:
    logging.getLogger().addHandler(logging.NullHandler())  # Warnings are worked out and timed, but not shown.
    rate, names = sgemm_rate(), options.rows or [*ROWS, "extras", "growth"]
    print(f"{machine()}; sgemm {rate / 1e9:.0f} GFLOP/s\n")
    print("| work | peer | everyk s | peer s | times faster | range | goal |\n" + "| --- " * 7 + "|")
    for row in (ROWS[name]() for name in names if name not in ("extras", "growth")):
        outcome = race(row.ours, row.theirs, row.agree, options.turns, row.share)
        cells = [
            *(row.work, row.peer + " *" * (row.share < 1), f"{outcome.ours:.2f}", f"{outcome.theirs:.2f}"),
            *(f"**{outcome.ratio:.2f}**", f"{min(outcome.ratios):.2f}-{max(outcome.ratios):.2f}"),
            f"{row.goal:.3g}{'' if outcome.ratio >= row.goal else ', missed'}" if row.goal else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    for more in (extras, growth):
        if more.__name__ in names:
            more()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}, extras, growth; by default all")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--whole", action="store_true", help="give the peers marked * all queries, not a share")
    options = parser.parse_args()
    main()
