"""What a dry run projects, against the measured peak: python benchmarks/memory.py [CASE ...]. It needs Linux.

Each case runs in a process of its own, after a run that loads the kernels. The peak is of the resident memory, less
what the process held before the call. It is set against the projected arrays and the result, which stays in memory.
"""

import ctypes
import gc
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from race import gaussians, machine, resident, timed
from real_data import fashion_mnist

import everyk


def binary(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = gaussians(rows, 3)
    return (X > 0).astype(np.float32), y


CASES: dict[str, Callable[[], Callable[..., Any]]] = {
    "sweep, 60,000 x 64": lambda: partial(everyk.sweep, *gaussians(60_000, 64)),
    "sweep, Fashion-MNIST, hold-out": lambda: partial(
        everyk.sweep, *fashion_mnist("train"), test=fashion_mnist("t10k")
    ),
    "sweep, 60,000 x 64, memory=64MB": lambda: partial(everyk.sweep, *gaussians(60_000, 64), memory="64MB"),
    "sweep, ten folds of 10,000 x 400, scale=standard": lambda: partial(
        everyk.sweep, *gaussians(10_000, 400), folds=10, scale="standard"
    ),
    "sweep, 800,000 x 3, memory=2GB": lambda: partial(everyk.sweep, *gaussians(800_000, 3), k=9, memory="2GB"),
    "sweep, 800,000 x 3, memory=32MB": lambda: partial(everyk.sweep, *gaussians(800_000, 3), k=9, memory="32MB"),
    "neighbours, 30,000 x 128": lambda: partial(everyk.neighbours, gaussians(30_000, 128)[0], k=51),
    "bag, 20,000 x 16": lambda: partial(everyk.bag, *gaussians(20_000, 16), repeats=4),
    "bag, 100,000 x 3 binary": lambda: partial(everyk.bag, *binary(100_000), repeats=2),
    "bag, 200,000 x 3 binary": lambda: partial(everyk.bag, *binary(200_000), repeats=2),
    "local-k, 10,000 x 16": lambda: partial(
        everyk.local_k, *gaussians(10_000, 16), folds=3, predictors="linear,local,enemy"
    ),
}


def measure(name: str) -> None:
    study = CASES[name]()
    projected = study(dry_run=True)
    study()
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    with open("/proc/self/clear_refs", "w") as peak:  # noqa: PTH123
        peak.write("5")
    before = resident("VmRSS")
    seconds, _ = timed(study)
    used, told = resident("VmHWM") - before, (projected.process_memory + projected.result_bytes).item()
    kept = "" if projected.budget_kept else ", over budget"
    print(
        f"| {name} | {projected.search} | {told / 1e6:.0f}{kept} | "
        f"{used / 1e6:.0f} | {used / told:.2f} | {seconds:.1f} |"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(sys.argv[2])
    else:
        print(
            f"{machine()}\n\n| study | search | projected MB | measured MB | share | s |\n" + "| --- " * 6 + "|",
            flush=True,
        )
        for case in CASES:
            if not sys.argv[1:] or any(word in case for word in sys.argv[1:]):
                subprocess.run([sys.executable, __file__, "--one", case], check=True)
