"""Costs that must not grow with the classes, or outgrow the search: python benchmarks/growth.py [CASE ...]

Each case times some work beside its yardstick, in turns, after a run that loads the kernels.
"""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from race import gaussians, machine, timed

import everyk

ROWS, TURNS = 20_000, 3
Pair = tuple[Callable[[], Any], Callable[[], Any]]
"""The work, and its yardstick."""


def classes(count: int, rows: int = ROWS) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping Gaussian classes of one size, in 16 columns."""
    rng, y = np.random.default_rng(0), np.arange(rows) % count
    return (rng.normal(size=(count, 16))[y] + 0.7 * rng.normal(size=(rows, 16))).astype(np.float32), y


def auc() -> Pair:
    sweep = partial(everyk.sweep, *classes(10_000), k=[1, 5, 15], score="auc")
    return partial(everyk.tables.accuracy, sweep()), sweep


def bagging() -> Pair:
    return partial(everyk.bag, *classes(1000), repeats=2), partial(everyk.bag, *classes(10), repeats=2)


def report_on_classes() -> Pair:
    many, few = (partial(everyk.report.render, everyk.sweep(*classes(count))) for count in (10_000, 10))
    return many, few


def report_on_rows() -> Pair:
    """The two commands, each in a process of its own. The sweep prints its summary."""
    folder, (X, y) = tempfile.TemporaryDirectory(), gaussians(200_000, 8)
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_parquet(Path(folder.name, "rows.parquet"))

    def command(*words: str) -> None:
        subprocess.run([sys.executable, "-m", "everyk", *words], cwd=folder.name, capture_output=True, check=True)

    def sweep() -> None:
        command("sweep", "rows.parquet", "--out", f"{len(list(Path(folder.name).glob('*.zarr')))}.zarr")

    return partial(command, "report", "0.zarr"), sweep


def predictors(names: str, count: int, levels: int = 0) -> Pair:
    """A third of the labels are noise, so that trees grow large. `fixed` costs nothing beyond the search."""
    (X, y), rng = classes(count), np.random.default_rng(1)
    X, y = pd.DataFrame(X).add_prefix("x"), np.where(rng.random(ROWS) < 1 / 3, rng.permutation(y), y)
    if levels:
        X["level"] = pd.Categorical(rng.integers(levels, size=ROWS).astype(str))
    study = partial(everyk.local_k, X, y, folds=3)
    return partial(study, predictors=names), partial(study, predictors="fixed")


CASES: dict[str, Callable[[], Pair]] = {
    "AUC of six cells with 10,000 classes | its sweep": auc,
    "bag with 1,000 classes | with 10": bagging,
    "report with 10,000 classes | with 10": report_on_classes,
    "everyk report on 200,000 x 8 | its everyk sweep": report_on_rows,
    "local-k, per-class with 1,000 classes | fixed alone": partial(predictors, "per-class", 1000),
    "local-k, c45 with 1,000 levels | fixed alone": partial(predictors, "c45", 2, 1000),
    "local-k, the five regressions with 1,000 levels | fixed alone": partial(
        predictors, "linear,quadratic,set-linear,set-quadratic,set-rational", 2, 1000
    ),
}

if __name__ == "__main__":
    logging.getLogger("everyk").setLevel(logging.ERROR)
    print(f"{machine()}\n\n| work | yardstick | work, s | yardstick, s |\n" + "| --- " * 4 + "|", flush=True)
    for name, case in CASES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            work, yardstick = case()
            _, *turns = ((timed(yardstick)[0], timed(work)[0]) for _ in range(1 + TURNS))
            theirs, ours = map(median, zip(*turns, strict=True))
            print(f"| {name} | {ours:.2f} | {theirs:.2f} |", flush=True)
