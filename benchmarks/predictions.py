"""Whether coverage, calibration, cutoffs and novelty hold on new rows: python benchmarks/predictions.py

k and the rule are chosen by the sweep that `predict` runs, so the optimism of that choice is included. The real tables
need EVERYK_DATA.
"""

import logging
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.preprocessing import MinMaxScaler

import everyk

COVERAGE, TRIALS, NEW = 0.9, 40, 1000
TABLES = ("glass", "pima-diabetes", "ionosphere", "vehicle", "letter")
METHODS = ("sigmoid", "isotonic")


def drawn(rng, rows, visits, numbers):
    """Four overlapping classes, or a number whose noise grows along one column. A group's visits lie close."""
    group = np.arange(rows) // visits
    label = rng.integers(4, size=rows)
    X = 1.5 * np.eye(4)[label] + rng.normal(size=(rows, 4))
    y = X[:, 0] + rng.normal(size=rows) * np.exp(X[:, 1] / 3) if numbers else label
    return X[group] + 0.05 * rng.normal(size=(rows, 4)), y[group], group


def covered(answers, y):
    if "set" in answers:
        return np.array([label in own for label, own in zip(y, answers["set"], strict=True)])
    return np.asarray((answers.low <= np.asarray(y)) & (np.asarray(y) <= answers.high))


def calibration_error(shares, label):
    """The mean gap between the top probability and how often its class is right, in ten bins of equal width."""
    top = shares.max(axis=1)
    return np.abs(np.bincount((10 * top).astype(int).clip(0, 9), (shares.argmax(axis=1) == label) - top)).sum() / len(
        top
    )


def brier(shares, label):
    return ((shares - np.eye(shares.shape[1])[label]) ** 2).sum(axis=1).mean()


def shares_of(answers):
    return answers.filter(like="p_").to_numpy()


def means_with_errors(trials):
    return {name: f"{100 * each.mean():.1f} ± {100 * each.sem():.1f}" for name, each in pd.DataFrame(trials).items()}


def simulated():
    cases = {"100 rows": (100, 1, False), "1,000 rows": (1000, 1, False)}
    cases |= {"100 groups of 5, with group": (500, 5, True), "the same, without group": (500, 5, False)}
    for name, (rows, visits, grouped) in cases.items():
        rng, found = np.random.default_rng(0), []
        for _ in range(TRIALS):
            own = {}
            for numbers in (False, True):
                (X, y, group), (new, truth, _) = drawn(rng, rows, visits, numbers), drawn(rng, NEW, 1, numbers)
                how = {"group": group if grouped else None, "task": "regression" if numbers else None}
                answers = everyk.predict((X, y), new, coverage=COVERAGE, calibrate=not numbers, workers=1, **how)
                own["intervals" if numbers else "sets"] = covered(answers, truth).mean()
                if not numbers:
                    own["calibration error"] = calibration_error(shares_of(answers), truth)
            found.append(own)
        yield {"case": name} | means_with_errors(found)


def rare_class(rows):
    """One row in ten is positive. Each figure is of 1,000 new rows."""
    rng, found = np.random.default_rng(0), []
    for _ in range(TRIALS):
        label = rng.random(rows + NEW) < 0.1
        X, truth = rng.normal(size=(rows + NEW, 4)) + label[:, None], label[rows:]
        how = {"k": 21, "calibrate": True, "workers": 1}
        ask = partial(everyk.predict, (X[:rows], label[:rows].astype(int)), X[rows:], **how)
        answers = ask(coverage=COVERAGE, cutoff="recall=0.8")
        inside = covered(answers, truth)
        found.append(
            {
                "rare class covered": inside[truth].mean(),
                "common class covered": inside[~truth].mean(),
                "recall=0.8": answers.predicted[truth].mean(),
                "precision=0.6": truth[ask(cutoff="precision=0.6").predicted == 1].mean(),
            }
        )
    return {"rows": rows} | means_with_errors(found)


def real(name):
    """By five folds. The peer gets the same k and weights, and is calibrated on five folds of its own."""
    X, y = everyk.load(f"uci:{name}")
    X, label, parts = X.to_numpy(float), pd.factorize(y, sort=True)[0], []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        scaler = MinMaxScaler().fit(X[train])
        rows, new = (scaler.transform(X[train]), label[train]), scaler.transform(X[test])
        best = everyk.tables.recommend(everyk.sweep(*rows, workers=1))
        how = {"k": best.k, "rule": best.rule, "workers": 1}
        answers = everyk.predict(rows, new, calibrate=True, coverage=COVERAGE, **how)
        peer = KNeighborsClassifier(
            best.k, weights="uniform" if best.rule == "majority" else "distance", algorithm="brute"
        )
        theirs = [CalibratedClassifierCV(peer, method=method).fit(*rows).predict_proba(new) for method in METHODS]
        raw = shares_of(everyk.predict(rows, new, **how))
        parts.append(
            (label[test], covered(answers, label[test]), answers["set"].map(len), raw, shares_of(answers), *theirs)
        )
    truth, inside, sizes, *shares = map(np.concatenate, zip(*parts, strict=True))
    return {
        "table": name,
        "covered": f"{100 * inside.mean():.1f}",
        "classes in a set": f"{sizes.mean():.2f}",
        "calibration error: raw, calibrated, sigmoid, isotonic": [
            round(100 * calibration_error(each, truth), 1).item() for each in shares
        ],
        "Brier, likewise": [round(brier(each, truth), 3).item() for each in shares],
    }


def real_numbers():
    X, y = everyk.load("example:penguins")
    X, y, inside = X[y.notna()], y[y.notna()], []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        answers = everyk.predict((X.iloc[train], y.iloc[train]), X.iloc[test], coverage=COVERAGE, task="regression")
        inside += covered(answers, y.iloc[test]).tolist()
    return f"Intervals on the penguins cover {100 * np.mean(inside):.1f}%."


def held_out(name):
    """Each class in turn is missing from the training half. The AUC tells its rows from the other new ones."""
    X, y = everyk.load(f"uci:{name}")
    X, y, found = X.to_numpy(float), y.to_numpy(), []
    half = np.random.default_rng(0).random(len(y)) < 0.5
    for missing in np.unique(y):
        known, unknown = half & (y != missing), y[~half] == missing
        scaler = MinMaxScaler().fit(X[known])
        rows, new = scaler.transform(X[known]), scaler.transform(X[~half])
        novelty = everyk.predict((rows, y[known]), new, k=1, novelty=True, workers=1).novelty
        peer = -LocalOutlierFactor(novelty=True).fit(rows).score_samples(new)
        flagged = [(novelty[own] > 0.95).mean() for own in (unknown, ~unknown)]
        found.append([roc_auc_score(unknown, novelty), roc_auc_score(unknown, peer), *flagged])
    titles = ("AUC", "AUC of LocalOutlierFactor", "missing class above 0.95", "known classes above 0.95")
    return {"table": name, **dict(zip(titles, np.mean(found, axis=0).round(3), strict=True))}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print(pd.DataFrame(simulated()).to_string(index=False))
    print(pd.DataFrame(map(rare_class, (1000, 4000))).to_string(index=False))
    print(pd.DataFrame(map(real, TABLES)).to_string(index=False))
    print(real_numbers())
    print(pd.DataFrame(map(held_out, ("iris", "wine", "glass", "vehicle"))).to_string(index=False))
