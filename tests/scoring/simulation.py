"""How often the 95% intervals hold the truth, on made-up data.

Run `python tests/scoring/simulation.py [DRAWS [SOURCE...]]`. A sweep's truth is the score, on fresh rows, of the
model trained on the drawn rows. Bagging's truth is the mean over all training sets of that size.
"""

import sys
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from sklearn import metrics

import everyk
from everyk import tables
from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import Run

K, FRESH = (1, 2, 3, 5, 9, 15, 25, 41), 6000
ERRORS = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
NOISES = {
    "normal": lambda rng, signal: signal + rng.normal(0, 0.5, len(signal)),
    "heavy-tailed": lambda rng, signal: signal + 0.4 * rng.standard_t(5, len(signal)),
    "skewed": lambda rng, signal: np.exp(signal / 2 + rng.normal(0, 0.4, len(signal))),
}


def gaussians(rng, n, rare=0.5, apart=2.0, columns=3):
    y = (rng.random(n) < rare).astype(int)
    X = rng.normal(size=(n, columns))
    X[:, 0] += apart * y
    return X, y


def waves(rng, n, noise="normal"):
    X = rng.uniform(-1, 1, size=(n, 3))
    return X, NOISES[noise](rng, np.sin(3 * X[:, 0]) + X[:, 1])


def chequers(rng, n):
    X = rng.uniform(0, 3, size=(n, 2))
    return X, (X.astype(int).sum(axis=1) + (rng.random(n) < 0.1)) % 2


def five_classes(rng, n):
    y = rng.integers(5, size=n)
    return rng.normal(size=(n, 20)) + 2 * np.eye(5, 20)[y], y


def patients(rng, n):
    """Four visits of each."""
    X, y = gaussians(rng, n // 4, apart=1.5)
    return X.repeat(4, axis=0) + rng.normal(0, 0.1, (n, 3)), y.repeat(4)


def friedman(rng, n):
    X = rng.random((n, 8))
    a, b, c, d, e = X.T[:5]
    return X, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=n)


SOURCES = {
    "gaussians": (gaussians, 200, ["accuracy"], {}),
    "noise": (partial(gaussians, apart=0), 200, ["accuracy"], {}),
    "rare": (partial(gaussians, rare=0.06), 500, ["accuracy", "balanced", "f1", "auc", "ap"], {}),
    "chequers": (chequers, 300, ["accuracy", "brier"], {"folds": 10}),
    "five-classes": (five_classes, 200, ["accuracy"], {}),
    "patients": (patients, 400, ["accuracy"], {"group": np.arange(400) // 4}),
    "few-waves": (waves, 50, ERRORS, {}),
    **{noise: (partial(waves, noise=noise), 300, ERRORS, {}) for noise in NOISES},
    "friedman": (friedman, 150, ERRORS, {}),
}
"""Each source's function, with the number of rows to draw, the scores to judge, and the options of the sweep."""


def of_sweeps(draws, name, fresh=FRESH):
    """Return a row for each score: how often each interval held the truth, and the mean biases, in percent.

    `paired` is for each k's difference from k=15, and `as good` for the k that is truly best. `width` is the mean width
    of the intervals, as a percentage of that of the range which holds 95% of the errors.
    """
    (source, n, scores, options), rng, found = SOURCES[name], np.random.default_rng(1), defaultdict(list)
    sweep, middle = partial(everyk.sweep, k=K, rules="majority", scale="none"), K.index(15)
    for _ in range(draws):
        X, y = source(rng, n)
        swept = main_candidates(Run(sweep(X, y, **options)))
        tested = main_candidates(Run(sweep(X, y, test=source(rng, fresh))))
        for score in scores:
            got, true = swept.intervals(score), tested.scores(score)
            (low, high), (least, most) = got.interval(), (got - got[[middle]]).span()
            (honest, *ends), picked, gain = got.expected_interval(), true[got.best], true - true[middle]
            unit = picked if score in ("rmse", "mae") else 1
            found[score].append(
                {f"k={k}": low[at] <= true[at] <= high[at] for at, k in enumerate(K)}
                | {
                    "recommended": ends[0] <= picked <= ends[1],
                    "paired": np.delete((least <= gain) & (gain <= most), middle).mean(),
                    "as good": got.as_good_as_best()[got.merit(true).argmax()],
                    "bias of value": (got.estimate[got.best] - picked) / unit,
                    "bias of honest": (honest - picked) / unit,
                    "spans": (high - low, got.estimate - true),
                }
            )
    figures = {}
    for score, rows in found.items():
        widths, errors = np.array([row.pop("spans") for row in rows]).transpose(1, 0, 2)
        needed = 2 * np.quantile(np.abs(errors), 0.95, axis=0)
        figures[score] = dict(pd.DataFrame(rows).mean()) | {"width": np.median(widths.mean(axis=0) / needed.clip(1e-9))}
    return 100 * pd.DataFrame(figures).T


def of_bagging(draws, n, sizes, repeats=10):
    rng, found, options = np.random.default_rng(2), defaultdict(list), {"rules": "sum", "replicas": 10}
    X, y = gaussians(rng, 100_000)
    population = everyk.bag(X, y, sizes=sizes, repeats=300, test_size=2000, **options)
    error = tables.fusion(population).query("rule == 'sum'")["error"].to_numpy()
    gain = tables.improvement(population)["improvement"].to_numpy()
    for seed in range(draws):
        bagged = everyk.bag(*gaussians(rng, n), sizes=sizes, repeats=repeats, seed=seed, **options)
        for name, table, true in (
            ("error", tables.fusion(bagged).query("rule == 'sum'"), error),
            ("improvement", tables.improvement(bagged), gain),
        ):
            for row, value in zip(table.itertuples(), true, strict=True):
                found[name, f"N={row.train_size}"].append(row.low <= value <= row.high)
    return {key: np.mean(values) for key, values in found.items()}


if __name__ == "__main__":
    draws = int(sys.argv[1]) if sys.argv[1:] else 400
    for name in sys.argv[2:] or [*SOURCES, "bagging"]:
        if name == "bagging":
            figures = 100 * pd.Series(of_bagging(draws, 200, [12, 100, 160])).unstack()
        else:
            figures = of_sweeps(draws, name)
        print(name, figures.round(1).to_string(), sep="\n", flush=True)
