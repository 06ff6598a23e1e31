"""Memory and speed-up on worker processes: python benchmarks/scale.py [FOLDER]. It needs Linux and 9 GB of disk."""

import logging
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from race import gaussians, machine, peak_memory, resident, timed
from threadpoolctl import threadpool_limits

import everyk

COLUMNS, QUERIES, PIECE = 128, 8192, 100_000


def cluster(workers: int, memory: str) -> LocalCluster:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, memory_limit=memory, silence_logs=logging.ERROR, **loopback
    )


def warm_up() -> None:
    everyk.sweep(*gaussians(3000, COLUMNS), test=gaussians(3000, COLUMNS, seed=1), workers=1)


def write_reference(folder: Path, rows: int) -> None:
    X, labels = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (rows, COLUMNS)), []
    for start in range(0, rows, PIECE):
        X[start : start + PIECE], y = gaussians(PIECE, COLUMNS, seed=2 + start)
        labels.append(y)
    X.flush()
    np.save(folder / "y.npy", np.concatenate(labels))


def nearest_by_brute_force(folder: Path, query: np.ndarray) -> np.ndarray:
    X = np.load(folder / "X.npy", mmap_mode="r")
    return np.argsort(
        np.concatenate(
            [((X[at : at + PIECE] - query.astype(float)) ** 2).sum(axis=1) for at in range(0, len(X), PIECE)]
        )
    )[:51]


def out_of_core(folder: Path, rows: int) -> None:
    """The driver is a process of its own, so that its peak is its own."""
    write_reference(folder, rows)
    test, store = gaussians(QUERIES, COLUMNS, seed=1), folder / f"{rows}.zarr"
    with cluster(2, "1GB") as workers, Client(workers) as client:
        client.run(warm_up)
        idle = client.run(resident, "VmRSS")
        options = {"labels": str(folder / "y.npy"), "k": "1-51:2", "scheduler": workers.scheduler_address}
        projected = everyk.sweep(folder / "X.npy", test=test, dry_run=True, **options)
        options |= {"X": str(folder / "X.npy"), "out": str(store)}
        call = f"everyk.sweep(test=race.gaussians({QUERIES}, {COLUMNS}, seed=1), **{options!r})"
        seconds, driver = timed(peak_memory, f"import everyk, race; {call}")
        peaks = client.run(resident, "VmHWM")
    assert peaks.keys() == idle.keys(), "a worker was restarted"
    assert (everyk.open_store(store).neighbour[7] == nearest_by_brute_force(folder, test[0][7])).all()
    growth = max(peaks[worker] - idle[worker] for worker in peaks)
    sizes = (4 * rows * COLUMNS, max(peaks.values()), growth, projected.process_memory.item(), driver)
    print(
        f"| {rows:,} | {' | '.join(f'{size / 1e9:.2f}' for size in sizes)} | {seconds:.0f} | "
        f"{projected.operations.item() / seconds / 2e9:.0f} |",
        flush=True,
    )


def products(_: Any = None) -> None:
    square = gaussians(2048, 2048)[0]
    with threadpool_limits(1):
        for _ in range(20):
            square @ square


def speed_up(turns: int = 5) -> None:
    (X, y), test = gaussians(200_000, COLUMNS), gaussians(32_768, COLUMNS, seed=1)
    with cluster(1, "4GB") as one, cluster(2, "4GB") as two, ProcessPoolExecutor(2) as pool:
        for workers in (one, two):
            with Client(workers) as client:
                client.run(warm_up)

        def sweep(workers: LocalCluster) -> float:
            return timed(lambda: everyk.sweep(X, y, test=test, k="1-51:2", scheduler=workers.scheduler_address))[0]

        def multiply(processes: int) -> float:
            return timed(lambda: list(pool.map(products, range(processes))))[0] / processes

        multiply(2)
        sweep(two)
        gains = [(sweep(one) / sweep(two), multiply(1) / multiply(2)) for _ in range(turns)]
    ours, theirs = map(statistics.median, zip(*gains, strict=True))
    share = statistics.median(own / best for own, best in gains)
    print(
        f"\nFrom one worker to two, a sweep gains {ours:.2f} times and independent products {theirs:.2f} times; the "
        f"median share is {share:.0%}."
    )


def bagging_memory() -> None:
    call = (
        "import everyk, race; everyk.bag(*race.gaussians(2000, 16), test=race.gaussians({}, 16, seed=1), "
        "replicas={}, rules='sum,median', memory='200MB')"
    )
    peak_memory(call.format(1000, 25))  # Compiling takes memory too.
    peaks = [
        f"{peak_memory(call.format(examples, replicas)) / 1e9:.2f} GB for {replicas} replicas of {examples:,} examples"
        for examples, replicas in ((10_000, 25), (10_000, 250), (100_000, 250))
    ]
    print(f"Bagging under memory=200MB peaks at {', '.join(peaks)}.")


if __name__ == "__main__":
    print(
        machine(),
        "\n\n| rows | GB | worker peak | its growth | projected | driver peak | s | GFLOP/s a worker |\n"
        + "| --- " * 8
        + "|",
    )
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        for rows in (800_000, 8_000_000):
            out_of_core(Path(scratch), rows)
    speed_up()
    bagging_memory()
