"""How often the 95% intervals hold the truth, on made-up data. Run `python tests/scoring/simulation.py [DRAWS]`.

A sweep's truth is the score, on fresh rows, of the model trained on the drawn rows. Bagging's truth is the mean
over all training sets of that size. Both are scored by scikit-learn.
"""

import sys
from collections import defaultdict

import numpy as np
from sklearn import metrics

import everyk
from everyk import tables

K, FRESH = (1, 3, 5, 9, 15, 25, 41), 8000
SCORERS = {
    "accuracy": lambda y, predicted, share: np.mean(y == predicted),
    "balanced": lambda y, predicted, share: metrics.balanced_accuracy_score(y, predicted),
    "f1": lambda y, predicted, share: metrics.f1_score(y, predicted),
    "auc": lambda y, predicted, share: metrics.roc_auc_score(y, share),
    "ap": lambda y, predicted, share: metrics.average_precision_score(y, share),
}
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


def of_sweeps(draws, n, rare, scores):
    """The mean of each figure over `draws` data sets, by score and figure."""
    rng, found = np.random.default_rng(1), defaultdict(list)
    for _ in range(draws):
        (X, y), (new, truth) = gaussians(rng, n, rare), gaussians(rng, FRESH, rare)
        swept, fresh = (everyk.sweep(X, y, k=K, rules="majority", test=test) for test in (None, (new, truth)))
        predicted, support = fresh["predicted"].values[..., 0], fresh["support"].values[..., 0]
        share = np.where(truth[:, None] == 1, support, 1 - support).round(9)
        for score in scores:
            best, table = tables.recommend(swept, score, 1), tables.accuracy(swept, score=score, positive=1)
            true = {k: SCORERS[score](truth, predicted[:, K.index(k)], share[:, K.index(k)]) for k in {1, 15, best.k}}
            for row in table[table["k"].isin([1, 15])].itertuples():
                found[score, f"k={row.k}"].append(row.value_low <= true[row.k] <= row.value_high)
            found[score, "recommended"].append(best.low <= true[best.k] <= best.high)
            found[score, "bias of value"].append(best.value - true[best.k])
            found[score, "bias of honest"].append(best.honest - true[best.k])
    return {key: np.mean(values) for key, values in found.items()}


def waves(rng, n, noise="normal"):
    X = rng.uniform(-1, 1, size=(n, 3))
    return X, NOISES[noise](rng, np.sin(3 * X[:, 0]) + X[:, 1])


def of_regressions(draws, n, noise, fresh=FRESH):
    """As `of_sweeps`. The bias of `r2` is in points, and that of an error is a share of it."""
    rng, found = np.random.default_rng(3), defaultdict(list)
    for _ in range(draws):
        (X, y), (new, truth) = waves(rng, n, noise), waves(rng, fresh, noise)
        swept, tested = (everyk.sweep(X, y, k=K, rules="majority", test=test) for test in (None, (new, truth)))
        estimate = dict(zip(K, tested["estimate"].values[..., 0].T, strict=True))
        for score, scorer in ERRORS.items():
            best = tables.recommend(swept, score)
            for row in tables.error(swept, score=score, k=[1, 15]).itertuples():
                found[score, f"k={row.k}"].append(row.low <= scorer(truth, estimate[row.k]) <= row.high)
            true = scorer(truth, estimate[best.k])
            found[score, "recommended"].append(best.low <= true <= best.high)
            for name in ("value", "honest"):
                found[score, f"bias of {name}"].append((getattr(best, name) - true) / (1 if score == "r2" else true))
    return {key: np.mean(values) for key, values in found.items()}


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


def show(title, figures):
    print(title)
    for name in dict.fromkeys(name for name, _ in figures):
        print(f"  {name:12}", *(f"{what}: {100 * value:.1f} " for (own, what), value in figures.items() if own == name))


if __name__ == "__main__":
    draws = int(sys.argv[1]) if sys.argv[1:] else 400
    show("200 rows, equal classes (%)", of_sweeps(draws, 200, 0.5, ["accuracy"]))
    show("500 rows, 6% positive (%)", of_sweeps(draws, 500, 0.06, SCORERS))
    for n, noise in ((50, "normal"), *((300, noise) for noise in NOISES)):
        show(f"Regression, {n} rows, {noise} noise (%)", of_regressions(draws, n, noise))
    show("Bagging, 200 rows, 10 repeats (%)", of_bagging(draws, 200, [12, 100, 160]))
