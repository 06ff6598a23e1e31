"""Time everyk and pandas.read_csv on one large CSV file, in alternating runs. Fails if everyk takes over twice as long.

everyk's time covers everything up to the encoded matrix and labels; pandas' ends at the DataFrame.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from everyk.data import prepare
from everyk.options.reading import Reading

LIMIT = 2.0


def write_table(path: Path, megabytes: int) -> None:
    """Write twenty measurements, some with missing values, six counts, three nominal columns and a class."""
    random, rows = np.random.default_rng(0), 20_000
    frame = pd.DataFrame(random.normal(0, 100, (rows, 20)).round(5)).add_prefix("measure")
    frame.iloc[:, :4] = frame.iloc[:, :4].mask(random.random((rows, 4)) < 0.02)
    frame[[f"count{at}" for at in range(6)]] = random.integers(0, 10_000, (rows, 6))
    for name, levels in {"site": 5, "device": 40, "town": 1000, "class": 10}.items():
        frame[name] = [f"{name} {level}" for level in random.integers(0, levels, rows)]
    header, _, block = frame.to_csv(index=False).partition("\n")
    with path.open("w") as file:
        file.write(f"{header}\n")
        for _ in range(max(1, round(megabytes * 10**6 / len(block)))):
            file.write(block)


def seconds(read: Callable[[], object]) -> float:
    start = time.perf_counter()
    read()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    ratios = []
    with TemporaryDirectory() as folder:
        write_table(path := Path(folder, "table.csv"), arguments.megabytes)
        print(f"{path.stat().st_size / 10**6:.0f} MB")
        for _ in range(arguments.runs):
            ours = seconds(lambda: prepare(path, reading=Reading()))
            theirs = seconds(lambda: pd.read_csv(path))
            ratios.append(ours / theirs)
            print(f"everyk {ours:.2f} s, pandas {theirs:.2f} s")
    ratio = statistics.median(ratios)
    print(f"median ratio {ratio:.2f} (limit {LIMIT})")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
