"""Judge the option `copies` against fresh rows from the same source. Run `python benchmarks/copies.py [DRAWS]`.

Rows are drawn from a source, and some are copied. Each figure is the accuracy by leave-one-out less the same model's on
fresh rows, in points, at whichever of k=1 and k=5 errs more. With an oversampled class it is balanced accuracy.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import everyk

ROWS, FRESH, K = 1000, 3000, (1, 5)
CHOICES = ("vote", "apart", "auto")


def one_hot(rng, n):
    return np.eye(8)[rng.integers(8, size=(n, 3))].reshape(n, -1)


def derived(rng, n):
    a, b, c = rng.integers(10, size=(3, n))
    return np.c_[a, b, c, a + b, a * c, np.log1p(b)]


def counts(rng, n):
    """Measures of programs, many of which are tiny."""
    found = rng.poisson(rng.lognormal(1, 1.3, (n, 1)) * [1, 0.5, 0.3, 0.2, 0.1])
    return np.c_[found, found.sum(axis=1), found[:, 2] / (1 + found[:, 3])]


def messages(rng, n):
    """Bags of a few words."""
    X, row = np.zeros((n, 200)), np.arange(n).repeat(rng.geometric(0.3, n))
    X[row, rng.zipf(1.4, len(row)) % 200] = 1
    return X


def atom(value):
    return lambda rng, n: np.where(rng.random((n, 1)) < 1 / 3, value, rng.lognormal(size=(n, 5)))


SOURCES = {
    "5 exact measures": lambda rng, n: rng.normal(size=(n, 5)),
    "4 yes/no": lambda rng, n: rng.integers(2, size=(n, 4)),
    "10 yes/no": lambda rng, n: rng.integers(2, size=(n, 10)),
    "16 yes/no": lambda rng, n: rng.integers(2, size=(n, 16)),
    "one-hot": one_hot,
    "derived columns": derived,
    "2 rounded measures": lambda rng, n: rng.normal(size=(n, 2)).round(1),
    "3 rounded, correlated": lambda rng, n: (rng.normal(size=(n, 1)) + rng.normal(0, 0.1, (n, 3))).round(1),
    "counts": counts,
    "short messages": messages,
    "a third all zero": atom(0),
    "a third at one point": atom(1.2345),
}


def draw(source, rng, n):
    """Return rows and classes. Each possible row has a class of its own, which 1 row in 10 lacks."""
    X = source(rng, n) + 0.0
    is_rare = pd.util.hash_pandas_object(pd.DataFrame(X), index=False).to_numpy() % 1000 < 125
    return X, (is_rare ^ (rng.random(n) < 0.1)).astype(int)


def copied(plant, rng, X, y):
    rows, rare = np.arange(len(y)), np.flatnonzero(y)
    extra = {
        "none": rows[:0],
        "a fifth": rows[: len(y) // 5],
        "all twice": rows,
        "oversampled": rng.choice(rare, max(0, len(y) - 2 * len(rare))),
        "near": rows,
    }[plant]
    jitter = rng.normal(0, 0.002, X[extra].shape) * X.std(axis=0) * (plant == "near")
    return np.r_[X, X[extra] + jitter], np.r_[y, y[extra]]


def score(result, plant):
    correct, label = result["correct"].values[..., 0], result["label"].values
    if plant == "oversampled":
        return (correct[label == 0].mean(axis=0) + correct[label == 1].mean(axis=0)) / 2
    return correct.mean(axis=0)


def errors(source, plant, draws):
    rng, found, options = np.random.default_rng(0), [], {"k": K, "rules": "majority", "scale": "none"}
    for _ in range(draws):
        X, y = copied(plant, rng, *draw(source, rng, ROWS))
        true = score(everyk.sweep(X, y, test=draw(source, rng, FRESH), copies="vote", **options), plant)
        found.append([score(everyk.sweep(X, y, copies=choice, **options), plant) - true for choice in CHOICES])
    return " / ".join(f"{100 * max(by_k, key=abs):+.0f}" for by_k in np.mean(found, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plants = ("none", "a fifth", "all twice", "oversampled", "near")
    print("Errors under", " / ".join(CHOICES), "\n| source |", " | ".join(plants), "|")
    for name, source in SOURCES.items():
        cells = (errors(source, plant, int(sys.argv[1]) if sys.argv[1:] else 5) for plant in plants)
        print("|", name, "|", " | ".join(cells), "|", flush=True)
