"""The search on a GPU against PyTorch's `mm` and `topk`, and the CPU's on more cores: python benchmarks/gpu.py

The full size needs about 24 GB of the host's memory and 16 GB of the card's. To try the script without a GPU:

    EVERYK_TORCH_DEVICE=cpu python benchmarks/gpu.py --scale 0.004 --turns 1
"""

import argparse
import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from race import CORES, gaussians, machine, timed

# isort: split
import faiss
import numpy as np
import torch
from real_data import FASHION, fashion_mnist
from threadpoolctl import threadpool_limits

import everyk
from everyk.search.duplicates import row_hashes
from everyk.search.gpu import DEVICE_VARIABLE, gpu_fault
from everyk.search.gpu.card import Card, float32_sums

DEVICE = torch.device(os.environ.get(DEVICE_VARIABLE, "cuda"))
PEER_SCORES = 1 << 30
"""Scores in one of the peer's chunks."""
CHECKED = 1000
"""Queries whose neighbours are also found on the CPU."""
Data = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Case:
    name: str
    train: Data
    test: Data | None
    metric: str
    k: int

    @property
    def queries(self) -> np.ndarray:
        return (self.test or self.train)[0]

    def study(self, **running: Any) -> Any:
        k = range(1, self.k + 1, 2) if self.k % 2 else (10, 20, 100, self.k)
        return everyk.sweep(*self.train, test=self.test, metric=self.metric, k=k, **running)

    def neighbours(self, queries: np.ndarray | None, k: int, device: str) -> Any:
        return everyk.neighbours(self.train[0], queries, metric=self.metric, k=k, device=device)


def cases(scale: float) -> Iterator[Case]:
    def size(rows: int) -> int:
        return max(400, round(rows * scale))

    yield Case("Probe", gaussians(size(1_281_167), 768), gaussians(size(50_000), 768, seed=1), "cosine", 200)
    yield Case("Leave-one-out", gaussians(size(1_000_000), 128), None, "euclidean", 51)
    if FASHION.exists():
        train, test = (
            tuple(each[: size(10 * len(each))] for each in fashion_mnist(part)) for part in ("train", "t10k")
        )
        yield Case("Fashion-MNIST", train, test, "cosine", 200)


def peer(case: Case, dtype: torch.dtype) -> np.ndarray:
    """(m, k) rows, as users find them: upload, then `mm` and `topk` in chunks, with PyTorch's default settings."""

    def uploaded(rows: np.ndarray) -> torch.Tensor:
        values = torch.from_numpy(rows).to(DEVICE)
        return (torch.nn.functional.normalize(values) if case.metric == "cosine" else values).to(dtype)

    train = uploaded(case.train[0])
    queries = uploaded(case.test[0]) if case.test else train
    halved_squares = None if case.metric == "cosine" else (train.float().square().sum(dim=1) / 2).to(dtype)
    found, step = [], max(8, PEER_SCORES // len(train) // 8 * 8)
    for start in range(0, len(queries), step):
        chunk = queries[start : start + step]
        scores = chunk @ train.T if halved_squares is None else torch.addmm(halved_squares, chunk, train.T, beta=-1)
        if not case.test:
            scores.diagonal(start).fill_(-torch.inf)
        found.append(scores.topk(case.k).indices.int())
        del scores
    return torch.cat(found).cpu().numpy()


def wrong_lists(case: Case, found: np.ndarray, exact: Any) -> int:
    """Lists that hold a row beyond the true k-th distance. Neither the order nor the choice among ties counts."""
    rows, radius, wrong = exact.neighbour.values, exact.distance.values[:, -1], 0
    for i in np.flatnonzero((np.sort(found) != np.sort(rows)).any(axis=1)):
        query, others = case.queries[i].astype(float), case.train[0][np.setdiff1d(found[i], rows[i])].astype(float)
        if case.metric == "cosine":
            apart = 1 - others @ query / np.linalg.norm(others, axis=1) / np.linalg.norm(query)
        else:
            apart = np.linalg.norm(others - query, axis=1)
        wrong += bool(apart.max() > radius[i] * (1 + 1e-11))
    return wrong


def half_precision_rate() -> float:
    """Operations a second in a large square product with float32 sums."""
    n, repeats = (8192, 50) if DEVICE.type == "cuda" else (512, 5)
    square = torch.randn(n, n, device=DEVICE).half()

    def multiply() -> float:
        for _ in range(repeats):
            product = square @ square.T
        return product[0, 0].item()  # Waits for the card.

    with float32_sums():
        return 2 * n**3 * repeats / min(timed(multiply)[0] for _ in range(3))


def on_the_card(work: Callable[[], Any]) -> tuple[float, int]:
    """The seconds that `work` keeps the GPU's thread busy, transfers included, and the queries that it sends there."""
    calls, smallest = [], Card.smallest

    def watched(card: Card, queries: Any, *rest: Any) -> Any:
        seconds, answer = timed(smallest, card, queries, *rest)
        calls.append((seconds, len(queries.group)))
        return answer

    with patch.object(Card, "smallest", watched):
        work()
    return sum(seconds for seconds, _ in calls), sum(queries for _, queries in calls)


def compared(case: Case, turns: int, rate: float) -> list[str]:
    (n, d), m = case.train[0].shape, len(case.queries)
    exact = case.neighbours(case.test and case.test[0], case.k, "cuda")
    own = int(case.test is None)  # Without a test set, a query finds itself first.
    on_cpu = case.neighbours(case.queries[:CHECKED], case.k + own, "cpu")
    for name in ("neighbour", "distance"):
        assert np.array_equal(exact[name].values[:CHECKED], on_cpu[name].values[:, own:]), f"The {name}s differ."
    wrong = [wrong_lists(case, peer(case, dtype), exact) for dtype in (torch.float32, torch.float16)]
    case.study(device="cuda")
    times = [
        (
            timed(lambda: case.study(device="cuda"))[0],
            timed(peer, case, torch.float32)[0],
            timed(peer, case, torch.float16)[0],
        )
        for _ in range(turns)
    ]
    ratios = [single / ours for ours, single, _ in times]
    searching, sent = on_the_card(lambda: case.study(device="cuda"))
    hashing, _ = timed(lambda: row_hashes(case.train[0]))
    return [
        f"{case.name}, {n:,}{f' + {m:,}' if case.test else ''} x {d}, {case.metric}, k={case.k}",
        *(f"{statistics.median(seconds):.2f}" for seconds in zip(*times, strict=True)),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{searching:.2f}",
        f"{2 * m * n * d / searching / rate:.0%}",
        f"{hashing:.2f}",
        f"{sent / m:.3f}",
        *(f"{count:,} of {m:,}" for count in wrong),
    ]


def on_more_cores(scale: float, turns: int) -> Iterator[list[str]]:
    """A hold-out study on the CPU, and FAISS's search alone."""
    rows, queries = (max(400, round(count * scale)) for count in (200_000, 16_384))
    case, first = Case("", gaussians(rows, 768), gaussians(queries, 768, seed=1), "euclidean", 200), None
    case.study()
    for threads in sorted({min(each, CORES) for each in (1, 4, 16)}):
        times = []
        for _ in range(turns):
            ours, _ = timed(lambda threads=threads: case.study(workers=threads))
            with threadpool_limits(threads):
                times.append((ours, timed(faiss.knn, case.queries, case.train[0], case.k)[0]))
        medians = np.median(times, axis=0)
        first = medians if first is None else first
        figures = (*medians, medians[1] / medians[0], *(first / medians))
        yield [f"{rows:,} + {queries:,} x 768", str(threads), *(f"{figure:.2f}" for figure in figures)]


def show(header: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="the share of the rows")
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    if fault := gpu_fault():
        raise SystemExit(fault)
    rate = half_precision_rate()
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "NO GPU: these times say nothing about one"
    print(f"{machine()}\nPyTorch {torch.__version__}; {name}; half-precision products at {rate / 1e12:.3g} TFLOP/s")
    show(
        [
            *("Study", "everyk, s", "float32 peer, s", "float16 peer, s", "float32 peer / everyk (goal 2, aim 5)"),
            *("Search alone, s", "Share of the card's rate", "Checksum alone, s", "Searches a query"),
            *("Wrong lists, float32", "Wrong lists, float16"),
        ],
        (compared(case, given.turns, rate) for case in cases(given.scale)),
    )
    show(
        ["On the CPU", "Threads", "everyk, s", "FAISS, s", "FAISS / everyk", "everyk's gain", "FAISS's gain"],
        on_more_cores(given.scale, given.turns),
    )
