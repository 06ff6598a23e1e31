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

from everyk.simd import interpreting
from everyk.simd.compiling import cpu_has

# The OpenBLAS in FAISS's wheel does not know recent processors, and would choose kernels that are several times slower.
# It reads this variable once, so a benchmark imports this module before FAISS.
if cpu_has("avx2"):
    os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX" if cpu_has("avx512f") else "Haswell")
interpreting.MAX_TURNS = 0  # Warming up on a few rows must compile the kernels.
CORES = len(os.sched_getaffinity(0))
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


def low_dimensional(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes of 8 dimensions, turned into 128 columns, with noise of 3% of their spread in each."""
    (X, y), rng = gaussians(rows, 8), np.random.default_rng(1)
    axes = np.linalg.qr(rng.standard_normal((128, 8), np.float32)).Q
    return X @ axes.T + np.float32(0.03 * (8 / 128) ** 0.5) * rng.standard_normal((rows, 128), np.float32), y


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

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def race(
    ours: Contender, theirs: Contender, agree: Callable[[Any, Any], None], turns: int, share: float = 1
) -> Outcome:
    """Warm both up and check their answers, then time them in turns. The peer does a `share` of the work."""
    agree(ours(CORES), theirs(CORES))
    times = [(timed(ours, CORES)[0], timed(theirs, CORES)[0] / share) for _ in range(turns)]
    return Outcome(*map(statistics.median, zip(*times, strict=True)), [peer / own for own, peer in times])


def resident(field: str) -> int:
    return 1024 * next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field)
    )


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
