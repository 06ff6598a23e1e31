"""How good `everyk.tune` is, and how fast, beside its peers, scikit-learn's GridSearchCV and its NCA.

    python benchmarks/tune.py development   # 14 of the catalogue's small sets, on which the search was designed
    python benchmarks/tune.py held-back     # the other 14
    python benchmarks/tune.py race          # accuracy and processor time, on every fifth set
    python benchmarks/tune.py numbers       # regression
    python benchmarks/tune.py noise         # shuffled labels, and 1,000 columns of noise
    python benchmarks/tune.py time          # wall time on all cores, for 1,000 rows and for 20,000

Every accuracy is over the same five outer folds. EVERYK_DATA may name a folder that has the catalogue's files.
"""

import argparse
import logging
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.feature_selection import SelectPercentile
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, QuantileTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import everyk
from everyk.data.sources import uci_catalogue

SMALL = sorted(uci_catalogue().keys() - {"letter"})
HALVES = {"development": SMALL[::2], "held-back": SMALL[1::2]}
"""Fixed by the alphabet, before any result was seen."""
K = (1, 3, 7, 14, 28)
INNER = KFold(4, shuffle=True, random_state=0)


def scores(result):
    table = everyk.tables.tuning(result)
    return dict(zip(table.model, table.value, strict=True))


def encoded(X):
    """For scikit-learn: gaps imputed, and a column for each category. It uses no labels, so it is done once."""
    numeric = X.select_dtypes("number").columns
    categories = OneHotEncoder(sparse_output=False, max_categories=33)
    return make_column_transformer((SimpleImputer(), numeric), remainder=categories).fit_transform(
        X.astype(dict.fromkeys(X.columns.difference(numeric), str))
    )


def choices_of_k(rows):
    return {"n_neighbors": [k for k in K if k < rows // 2], "weights": ["uniform", "distance"]}


def grid_search(rows):
    """Three scales, three selections, two metrics, five k and two rules: 180 candidates, to everyk's 1,584."""
    pipeline = Pipeline([("scale", None), ("select", SelectPercentile()), ("knn", KNeighborsClassifier())])
    grid = {
        "scale": [MinMaxScaler(), QuantileTransformer(n_quantiles=min(100, rows // 2)), StandardScaler()],
        "select__percentile": [100, 50, 25],
        "knn__p": [1, 2],
        **{f"knn__{name}": values for name, values in choices_of_k(rows).items()},
    }
    return GridSearchCV(pipeline, grid, cv=INNER)


def nca(rows):
    """A full linear map of the standardised columns, and then the best k and rule."""
    neighbours = GridSearchCV(KNeighborsClassifier(), choices_of_k(rows), cv=INNER)
    return make_pipeline(StandardScaler(), NeighborhoodComponentsAnalysis(random_state=0), neighbours)


def accuracy(model, X, result):
    y = result.label.values
    return np.mean(cross_val_predict(model(len(X)), encoded(X), y, cv=PredefinedSplit(result.fold.values)) == y)


def timed(work, *arguments, clock=time.process_time, **options):
    start = clock()
    return work(*arguments, **options), clock() - start


def show(rows, decimals=1):
    table = pd.DataFrame(rows).T
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(decimals).to_string(), flush=True)


def half(names):
    rows = {}
    for name in names:
        X, y = everyk.load(f"uci:{name}")
        result = everyk.tune(X, y, leave_out="none", workers=1)
        rows[name] = {
            model: 100 * value for model, value in (scores(result) | {"NCA": accuracy(nca, X, result)}).items()
        }
    show(rows, 2)


def race():
    """On one thread each. everyk also searches once more on all rows, and tests the default kNN."""
    rows, options = {}, {"peers": "none", "leave_out": "none", "workers": 1}
    everyk.tune("uci:iris", folds=2, **options)
    for name in SMALL[::5]:
        X, y = everyk.load(f"uci:{name}")
        result, seconds = timed(everyk.tune, X, y, **options)
        rows[name] = {"everyk %": 100 * scores(result)["blend"], "everyk s": seconds}
        for peer, model in (("grid", grid_search), ("NCA", nca)):
            right, taken = timed(accuracy, model, X, result)
            rows[name] |= {f"{peer} %": 100 * right, f"{peer} s": taken, f"{peer} / everyk": taken / seconds}
    show(rows, 2)


def numbers():
    sets = {
        "penguins' mass": everyk.load("example:penguins", target="body_mass_g", task="regression"),
        "diabetes": load_diabetes(return_X_y=True, as_frame=True),
        "Friedman 1": make_friedman1(500, noise=1, random_state=0),
    }
    options = {"task": "regression", "score": "r2", "leave_out": "none", "workers": 1}
    show({name: scores(everyk.tune(X, y, **options)) for name, (X, y) in sets.items()}, 3)


def noise():
    """Sonar, whose commoner class has 53.4% of the rows. `pasted` sweeps the same rows under the winner's options."""
    X, y = everyk.load("uci:sonar")
    rng, rows = np.random.default_rng(0), {}
    X = X.join(pd.DataFrame(rng.normal(size=(len(X), 1000))).add_prefix("noise "))
    for name, labels in {"true labels": y, **{f"shuffle {at}": rng.permutation(y) for at in (1, 2, 3)}}.items():
        result = everyk.tune(X, labels, workers=1)
        winner, tuned = everyk.tables.winner(result), everyk.tables.tuning(result).iloc[0]
        pasted = everyk.sweep(X, labels, rules=winner.pop("rule"), **winner).correct.mean().item()
        own = scores(result) | {"blend from": tuned.value_low, "to": tuned.value_high, "pasted": pasted}
        rows[name] = {model: 100 * value for model, value in own.items()}
    print(pd.DataFrame(rows).T.round(1).to_string())


def wall_time():
    """With every default: all peers, and each column left out."""
    everyk.tune("uci:letter", folds=2, scale="rank", k=1, blend=1, peers="none", leave_out="none")  # Loads kernels.
    for name in ("german-credit", "letter"):
        result, seconds = timed(everyk.tune, f"uci:{name}", clock=time.perf_counter)
        print(
            f"{name}: {seconds:.1f} s",
            {model: round(100 * float(value), 2) for model, value in scores(result).items()},
            flush=True,
        )


if __name__ == "__main__":
    parts = {"race": race, "numbers": numbers, "noise": noise, "time": wall_time}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*HALVES, *parts])
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # scikit-learn's, of constant columns and small classes.
    with threadpool_limits(1):
        for part in parser.parse_args().parts:
            half(HALVES[part]) if part in HALVES else parts[part]()
