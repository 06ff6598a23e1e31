"""What the benchmarks share: their data, and timing two contenders in turns."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

CORES = os.cpu_count() or 1
Contender = Callable[[int], Any]
"""Does the work on a number of threads, and returns its answer."""


def gaussians(rows: int, columns: int, seed: int = 0, apart: float = 3.0) -> tuple[np.ndarray, np.ndarray]:
    """Ten classes of unit variance. Their centres lie about `apart` from the origin, so by default they overlap."""
    centres = np.random.default_rng(columns).standard_normal((10, columns), np.float32) * np.float32(
        apart / columns**0.5
    )
    rng = np.random.default_rng(seed)
    y = rng.integers(10, size=rows)
    return rng.standard_normal((rows, columns), np.float32) + centres[y], y


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = work(*arguments)
    return time.perf_counter() - start, answer


@dataclass(frozen=True)
class Outcome:
    ours: float
    theirs: float
    ratios: list[float]
    """The peer's time over everyk's, for each turn."""
    threads: tuple[int, int]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def race(ours: Contender, theirs: Contender, agree: Callable[[Any, Any], None], turns: int) -> Outcome:
    """Warm both up, check their answers, find each one's best thread count, then time them in turns."""
    ours(CORES)
    threads, answers = zip(*map(_at_its_best, (ours, theirs)), strict=True)
    agree(*answers)
    del answers
    times = [(timed(ours, threads[0])[0], timed(theirs, threads[1])[0]) for _ in range(turns)]
    return Outcome(*map(statistics.median, zip(*times, strict=True)), [peer / own for own, peer in times], threads)


def _at_its_best(contender: Contender) -> tuple[int, Any]:
    tries = {threads: timed(contender, threads) for threads in sorted({1, CORES})}
    best = min(tries, key=lambda threads: tries[threads][0])
    return best, tries[best][1]


def peak_memory(code: str) -> int:
    """The peak resident bytes of a fresh Python process that runs `code` in this folder."""
    report = "\nprint(next(line for line in open('/proc/self/status') if line.startswith('VmHWM')).split()[1])"
    run = subprocess.run(
        [sys.executable, "-c", code + report], cwd=Path(__file__).parent, capture_output=True, check=True
    )
    return 1024 * int(run.stdout.split()[-1])


def machine() -> str:
    kernels = sorted(
        {
            f"{each['prefix']} {each['version']} ({each.get('architecture')})"
            for each in threadpool_info()
            if each["user_api"] == "blas"
        }
    )
    return f"{platform.machine()}, {CORES} cores, Python {platform.python_version()}; BLAS: {', '.join(kernels)}"
