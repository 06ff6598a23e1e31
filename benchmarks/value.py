"""Shapley values against pyDVL's: whether they agree, and how much sooner they come. Fails below 20 times as fast.

pyDVL pins NumPy below 2, so it runs in a Python of its own:

    python -m venv build/pydvl && build/pydvl/bin/pip install pydvl
    python benchmarks/value.py race --peer build/pydvl/bin/python

`depth` measures what cutting the rankings saves and costs. `removal` tells on which data sets removal helps.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from race import CORES, gaussians, machine, timed
from real_data import fashion_mnist, wordnet
from scipy.stats import spearmanr

import everyk
from everyk.data.sources import uci_catalogue

K = 5
PEER = """
import sys, time
import numpy as np
from joblib import parallel_config
from pydvl.valuation.dataset import Dataset
from pydvl.valuation.methods.knn_shapley import KNNShapleyValuation
from sklearn.neighbors import KNeighborsClassifier

given, k, jobs, some = np.load(sys.argv[1]), *map(int, sys.argv[2:])
X, y, queries, wanted = (given[name] for name in ("X", "y", "queries", "wanted"))

def values(examples):
    train, test = Dataset(X, y), Dataset(queries[:examples], wanted[:examples])
    start = time.perf_counter()
    result = KNNShapleyValuation(KNeighborsClassifier(k), test, progress=False).fit(train).result
    return time.perf_counter() - start, result.values[np.argsort(result.indices)]

with parallel_config(n_jobs=jobs):
    values(jobs)  # Starts its processes.
    fixed, (seconds, value) = values(jobs)[0], values(some)
np.savez(sys.argv[1], seconds=fixed + (seconds - fixed) * (len(queries) - jobs) / (some - jobs), value=value)
"""


def data_sets() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    X, y = everyk.load("uci:letter")
    return {
        "Gaussian classes, 16 columns": gaussians(20_000, 16),
        "letter, 16 columns": (X.to_numpy(np.float32), pd.factorize(y)[0]),
        "WordNet, 384 columns": wordnet(),
        "Fashion-MNIST, 784 columns": fashion_mnist("train"),
    }


def race(arguments: argparse.Namespace) -> bool:
    """everyk's time includes the removal curve; pyDVL's is that of `fit` alone, on as many processes as cores.

    pyDVL takes one example after another. Given only some of them, its time is scaled, but for what it spends once.
    """
    print(machine())
    ratios, m, some = [], arguments.examples, arguments.peer_examples or arguments.examples
    for name, (X, y) in data_sets().items():
        if arguments.sets and not name.startswith(tuple(arguments.sets)):
            continue
        X, y, queries, wanted = X[m:20_000], y[m:20_000], X[:m], y[:m]
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := Path(folder) / "data.npz", X=X, y=y, queries=queries, wanted=wanted)
            command = [arguments.peer, "-c", PEER, file, *map(str, (K, CORES, some))]
            subprocess.run(command, check=True, env=os.environ | {"PYTHONWARNINGS": "ignore"})
            theirs = dict(np.load(file))

        def ours(X=X, y=y, test=(queries, wanted), **options):
            return everyk.value(X, y, test=test, k=K, **options).value.values

        difference = np.abs(ours(test=(queries[:some], wanted[:some])) - theirs["value"]).max()
        whole, alone = (statistics.median(timed(each)[0] for _ in range(3)) for each in (ours, lambda: ours(folds=0)))
        ratios.append(theirs["seconds"] / whole)
        print(
            f"{name}: pyDVL {theirs['seconds']:.2f} s; everyk {whole:.3f} s, {ratios[-1]:.1f} times as fast; without "
            f"the curve {theirs['seconds'] / alone:.1f} times. Greatest difference {difference:.1e}.",
            flush=True,
        )
        # pyDVL takes tied rows in the order that its search happens to give, so only data without ties must agree.
        assert difference < 1e-9 or not name.startswith("Gaussian")
    return min(ratios) >= 20


def depth(arguments: argparse.Namespace) -> bool:
    X, y = fashion_mnist("train")
    test, sound = tuple(part[:2000] for part in fashion_mnist("t10k")), True
    everyk.value(X[:9000], y[:9000], test=(X[:99], y[:99]), depth=100, folds=0)
    seconds, exact = timed(lambda: everyk.value(X, y, test=test, folds=0).value.values)
    print(f"exact: {seconds:.2f} s; standard deviation of the values {exact.std():.1e}")
    for cut in (100, 1000):
        seconds, value = timed(lambda cut=cut: everyk.value(X, y, test=test, folds=0, depth=cut).value.values)
        error, lowest = np.abs(value - exact).max(), [np.argsort(each)[: len(y) // 20] for each in (exact, value)]
        print(
            f"depth {cut}: {seconds:.2f} s; greatest error {error:.1e}; rank correlation "
            f"{spearmanr(exact, value)[0]:.3f}; {np.isin(*lowest).mean():.0%} of the lowest 5% are the same"
        )
        sound &= error < 1 / cut
    return sound


def removal(arguments: argparse.Namespace) -> bool:
    """By leave-one-out, with the labels as they are and with a tenth changed. The held-out labels are changed too."""
    rows = []
    for name in arguments.sets or uci_catalogue():
        X, labels = everyk.load(f"uci:{name}")
        y = pd.factorize(np.asarray(labels), sort=True)[0]
        rng, classes = np.random.default_rng(0), y.max() + 1
        changed = (y + (rng.random(len(y)) < 0.1) * rng.integers(1, classes, len(y))) % classes
        for noise, own in (("none", y), ("10%", changed)):
            for k in (1, K):
                curve = everyk.tables.removal(everyk.value(X, own, k=k)).set_index("removed")
                tenth = curve.loc[0.1]
                clear = {"helps": (curve.low > 0).any(), "hurts at 10%": tenth.high < 0}
                rows.append({"dataset": name, "noise": noise, "k": k, **clear, **100 * tenth[["gain", "lead"]]})
    frame = pd.DataFrame(rows)
    print(frame[frame.helps].round(2).to_string(index=False))
    summed = {"dataset": "count", "helps": "sum", "hurts at 10%": "sum", "gain": "mean", "lead": "mean"}
    print("\nData sets, and the mean points at 10% over no removal and over random removal:")
    print(frame.groupby(["noise", "k"], sort=False).agg(summed).round(2).to_string())
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (race, depth, removal)}
    parser.add_argument("part", choices=parts)
    parser.add_argument(
        "sets", nargs="*", help="for race, how the sets' names begin; for removal, names in the uci: catalogue"
    )
    parser.add_argument("--peer", default=sys.executable, help="a Python that has pyDVL")
    parser.add_argument("--examples", type=int, default=800, help="test rows in the race")
    parser.add_argument("--peer-examples", type=int, help="those that pyDVL values; all 800 take it about 15 seconds")
    arguments = parser.parse_args()
    return int(not parts[arguments.part](arguments))


if __name__ == "__main__":
    sys.exit(main())
