"""Count how often made-up targets of whole numbers are read as classes, as a quantity, or refused.

Run `python benchmarks/quantities.py`. The targets have no names, so that only their values and the features decide.
"""

from collections import Counter

import numpy as np

import everyk

TRIALS = 20


def classes(random, count, rows, sizes="even", width=16, noise=0.5, family=1, first=0, step=1):
    """Draw rows around a centre for each class. Consecutive classes of one `family` share half of their centre."""
    weights = np.ones(count) if sizes == "even" else 1 / np.arange(1, count + 1)
    weights = random.permutation(weights) if sizes == "shuffled" else weights
    y = random.choice(count, rows, p=weights / weights.sum())
    centres = random.normal(size=(count, width)) + random.normal(size=(count, width))[np.arange(count) // family]
    names = first + np.sort(random.choice(count * step, count, replace=False))
    return centres[y] + random.normal(0, noise, (rows, width)), names[y]


def quantity(random, rows, shape, noise=0.5, width=8):
    """Draw rows whose target is a rounded function of their first column, with noise."""
    X = random.normal(size=(rows, width))
    return X, shape((X[:, 0] + random.normal(0, noise, rows)) / np.hypot(1, noise)).round().astype(int)


def percentile(z):
    return 100 * z.argsort().argsort() / len(z) + np.sin(len(z) * z)


SOURCES = {
    "12 classes, 2 columns": lambda r: classes(r, 12, 600, width=2),
    "26 classes": lambda r: classes(r, 26, 1000, first=1),
    "1,000 classes, 3 rows each": lambda r: classes(r, 1000, 3000),
    "1,000 classes, in families of 20": lambda r: classes(r, 1000, 5000, family=20),
    "1,000 classes, numbered by size": lambda r: classes(r, 1000, 5000, "falling"),
    "1,000 classes, unbalanced": lambda r: classes(r, 1000, 5000, "shuffled"),
    "100 classes with scattered codes": lambda r: classes(r, 100, 1000, first=10000, step=50),
    "100 classes, useless features": lambda r: classes(r, 100, 1000, noise=1000),
    "prices": lambda r: quantity(r, 400, lambda z: 500 * np.round(400 * np.exp(z / 2))),
    "ages": lambda r: quantity(r, 500, lambda z: np.clip(45 + 13 * z, 18, 90)),
    "ages, useless features": lambda r: quantity(r, 500, lambda z: np.clip(45 + 13 * z, 18, 90), noise=1000),
    "grades from 0 to 20": lambda r: quantity(r, 400, lambda z: np.clip(11 + 3.5 * z, 0, 20)),
    "counts": lambda r: quantity(r, 1000, lambda z: r.poisson(np.exp(1.5 + z))),
    "percentiles": lambda r: quantity(r, 1000, percentile),
}


def outcome(X, y):
    try:
        return (
            "quantity"
            if everyk.load(np.column_stack([X, y]), target=X.shape[1])[1].attrs.get("quantity")
            else "classes"
        )
    except everyk.EverykError:
        return "refused"


if __name__ == "__main__":
    for name, draw in SOURCES.items():
        print(f"{name:36}", dict(Counter(outcome(*draw(np.random.default_rng(seed))) for seed in range(TRIALS))))
