"""How well the audit finds planted wrong labels, against cleanlab. Fails unless it wins on average under both noises.

cleanlab scores the labels from five-fold cross-validated 10-NN probabilities, on the same distances as the sweep's.
The figure is the average precision with which a score ranks the flipped rows first, averaged over the seeds.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import everyk
from everyk.tables import audit

SETS = ("breast-cancer", "german-credit", "glass", "ionosphere", "iris", "pima-diabetes", "soybean", "vote")


def at_random(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A tenth of the labels, each to another class."""
    noisy, rows, classes = y.copy(), rng.choice(len(y), len(y) // 10, replace=False), y.max() + 1
    noisy[rows] = (y[rows] + rng.integers(1, classes, len(rows))) % classes
    return noisy


def rare_to_common(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three in ten rows of the rarest class that has 15 or more, to the commonest class."""
    noisy, sizes = y.copy(), np.bincount(y)
    common = sizes.argmax()
    rare = min((size, code) for code, size in enumerate(sizes) if size >= 15 and code != common)[1]
    noisy[rng.choice(np.flatnonzero(y == rare), sizes[rare] * 3 // 10, replace=False)] = common
    return noisy


def encoded(X: pd.DataFrame) -> np.ndarray:
    """Imputed, scaled to the unit range and one-hot, so that two categories are 1 apart."""
    numeric, nominal = X.select_dtypes("number"), X.select_dtypes(exclude="number")
    parts = [((numeric.fillna(numeric.mean()) - numeric.min()) / (numeric.max() - numeric.min())).fillna(0)]
    parts += [pd.get_dummies(column.fillna(column.mode()[0])) / 2**0.5 for _, column in nominal.items()]
    return np.hstack(parts).astype(float)


def scores(X: pd.DataFrame, noisy: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Higher is more suspect."""
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    probabilities = cross_val_predict(KNeighborsClassifier(10), encoded(X), noisy, cv=folds, method="predict_proba")
    return {
        "everyk": audit(everyk.sweep(X, noisy)).sort_values("example")["score"].to_numpy(),
        "cleanlab": -get_label_quality_scores(noisy, probabilities),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, help="names in the uci: catalogue")
    parser.add_argument("--seeds", type=int, default=10)
    arguments, rows = parser.parse_args(), []
    warnings.filterwarnings("ignore", "The least populated class")
    for name in arguments.sets:
        X, labels = everyk.load(f"uci:{name}")
        y = pd.factorize(np.asarray(labels), sort=True)[0]
        for noise in (at_random, rare_to_common):
            for seed in range(arguments.seeds):
                noisy = noise(y, np.random.default_rng(seed))
                for tool, score in scores(X, noisy, seed).items():
                    rows.append((name, noise.__name__, tool, average_precision_score(noisy != y, score)))
    frame = pd.DataFrame(rows, columns=["dataset", "noise", "tool", "precision"])
    table = frame.pivot_table("precision", "dataset", ["noise", "tool"])
    table.loc["mean"] = mean = table.mean()
    print(table.round(3).to_string())
    return int(not (mean.xs("everyk", level="tool") > mean.xs("cleanlab", level="tool")).all())


if __name__ == "__main__":
    sys.exit(main())
