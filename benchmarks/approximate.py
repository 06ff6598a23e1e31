"""Time against recall for the graph of 15 neighbours: python benchmarks/approximate.py CASE [CONTENDER ...].

The cases are `lines`, `fashion`, `growth` and `large`. They need the `bench` extra, and Debian's `dict-gcide` and
`dataset-fashion-mnist`. everyk is timed on a whole call of `neighbours`, with the sample that measures its recall.
FAISS builds its index of all rows, but answers only CHECKED queries, and the time for those is scaled up.
`large ROWS MEGABYTES` runs that case at another size, and with other memory for each thread.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from race import CORES, machine, peak_memory, race, timed
from real_data import dictionary_lines, dictionary_tokens, fashion_mnist, unit_sums

import everyk

K, CHECKED = 15, 2000
Runs = Iterator[tuple[str, float, np.ndarray]]
"""Each run's setting, its seconds, and the neighbours of the first CHECKED rows, which may hold the row itself."""


def ours(X: np.ndarray) -> Runs:
    for recall in (None, 0.5):
        everyk.neighbours(X[: 10_000 if recall is None else 60_000], k=K, scale="none", recall=recall)
    for recall in (None, 0.8, 0.9, 0.95, 0.99):
        work = partial(everyk.neighbours, X, k=K, scale="none", recall=recall)
        turns = [timed(work) for _ in range(3 if recall == 0.95 else 1)]
        seconds, graph = sorted(turns, key=lambda turn: turn[0])[len(turns) // 2]
        exact = "" if "checked" in graph.sizes else " (exact)"
        yield f"recall={recall}{exact}", seconds, graph.neighbour.values[:CHECKED]


def nn_descent(X: np.ndarray) -> Runs:
    from pynndescent import NNDescent

    NNDescent(X[:5000], n_jobs=CORES)
    for length in (16, 30, 45) if len(X) > 100_000 else (16, 30):
        seconds, index = timed(partial(NNDescent, X, n_neighbors=length, n_jobs=CORES, random_state=0))
        yield f"n_neighbors={length}", seconds, index.neighbor_graph[0][:CHECKED, : K + 1]


def faiss_index(description: str, knob: str, values: tuple[int, ...], X: np.ndarray) -> Runs:
    import faiss

    index = faiss.index_factory(X.shape[1], description)
    building = timed(index.train, X[:50_000])[0] + timed(index.add, X)[0]
    for value in values:
        faiss.ParameterSpace().set_index_parameter(index, knob, value)
        seconds, (_, found) = timed(index.search, X[:CHECKED], K + 1)
        yield f"{description}, {knob}={value}", building + seconds * len(X) / CHECKED, found


CONTENDERS: dict[str, Callable[[np.ndarray], Runs]] = {
    "everyk": ours,
    "PyNNDescent": nn_descent,
    "HNSW": partial(faiss_index, "HNSW32", "efSearch", (16, 32, 64, 128, 256)),
    "IVF": partial(faiss_index, "IVF1024,Flat", "nprobe", (4, 8, 16, 64, 128, 192)),
}


def judge(X: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return a function that gives the recall of the first rows' neighbours. Rows that tie are all as good."""
    squares, own = np.einsum("ij,ij->i", X, X), np.arange(CHECKED)[:, None]

    def distances(rows: np.ndarray) -> np.ndarray:
        apart = np.square(X[rows] - X[own].astype(float)).sum(axis=2)
        return np.sort(np.where((rows == own) | (rows < 0), np.inf, apart))[:, :K]

    batches = np.split(X[:CHECKED], 20)
    nearest = [np.argpartition(squares - 2 * batch @ X.T, 2 * K)[:, : 2 * K].copy() for batch in batches]
    radius = distances(np.concatenate(nearest))[:, -1:]
    return lambda rows: float((distances(rows) <= radius * (1 + 1e-9)).mean())


def compare(X: np.ndarray, contenders: dict[str, Callable[[np.ndarray], Runs]]) -> None:
    recall_of = judge(X)
    for name, runs in contenders.items():
        for setting, seconds, found in runs(X):
            print(f"| {len(X):,} | {name} | {setting} | {seconds:.2f} | {recall_of(found):.3f} |", flush=True)


def growth(rows: int = 69_000, turns: int = 5) -> None:
    """Time the graphs of some lines and of ten times as many, in alternating turns."""
    few, many = dictionary_lines(rows), dictionary_lines(10 * rows)

    def build(X: np.ndarray, threads: int) -> np.ndarray:
        return everyk.neighbours(X, k=K, scale="none", recall=0.95, workers=threads).neighbour.values[:CHECKED]

    def show_recalls(of_few: np.ndarray, of_many: np.ndarray) -> None:
        print(f"The recalls are {judge(few)(of_few):.3f} and {judge(many)(of_many):.3f}.")

    outcome = race(partial(build, few), partial(build, many), show_recalls, turns)
    print(
        f"{rows:,} rows take {outcome.ours:.2f} s, and ten times as many {outcome.theirs:.1f} s: "
        f"{outcome.ratio:.1f} times as long ({min(outcome.ratios):.1f} to {max(outcome.ratios):.1f})."
    )


def large(rows: int = 5_000_000, megabytes: int = 1000, window: int = 32) -> None:
    """Run the command on a file of the windows that begin at every second token, in 128 principal components."""
    _, ids, vectors = dictionary_tokens()
    vectors = vectors @ np.linalg.svd(vectors[ids[:50_000]], full_matrices=False).Vh[:128].T
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "windows.npy"), Path(folder, "graph.zarr")
        X = np.lib.format.open_memmap(source, "w+", np.float32, (rows, 128))
        for part, first in zip(
            np.split(X, 50), np.split(2 * np.random.default_rng(0).permutation(rows), 50), strict=True
        ):
            tokens = ids[first[:, None] + np.arange(window)].ravel()
            part[:] = unit_sums(np.arange(len(part) + 1) * window, tokens, vectors)
        X.flush()
        words = ["neighbours", str(source), "--k", str(K), "--metric", "cosine", "--recall", "0.95"]
        code = f"""import contextlib, everyk.cli
with contextlib.suppress(SystemExit):
    everyk.cli.main({[*words, "--memory", f"{megabytes}MB", "--out", str(out)]})"""
        seconds, peak = timed(peak_memory, code)
        print(f"{rows:,} rows took {seconds:.0f} s on {CORES} threads, and the process peaked at {peak / 1e9:.2f} GB.")
        row = everyk.tables.approximation(everyk.open_store(out)).iloc[0]
        print(f"The recall is {row.recall:.3f} ({row.recall_low:.3f} to {row.recall_high:.3f}).")


if __name__ == "__main__":
    case, *names = sys.argv[1:]
    print(machine(), end="\n\n")
    if case == "large":
        large(*map(int, names))
    elif case == "growth":
        growth()
    else:
        print("| rows | builder | setting | seconds | recall |\n" + "| --- " * 5 + "|")
        chosen = {name: CONTENDERS[name] for name in names or CONTENDERS}
        compare(dictionary_lines(200_000) if case == "lines" else fashion_mnist("train")[0], chosen)
