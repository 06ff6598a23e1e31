import json

import numpy as np
import pandas as pd
import pytest

import everyk

AWKWARD = ["<script>alert(1)</script>", "_$x^$ & $\\oops", "猫\x1b"]


@pytest.fixture(scope="session")
def bagged():
    result = everyk.bag("uci:iris", sizes="6,15,75", features="all,2", repeats=4, replicas=5)
    cells = [{"train_size": size, "improvement": 0.02, "significance": 0.01} for size in (6, 15)]
    return result.assign_attrs(published=json.dumps(cells))


@pytest.fixture(scope="session")
def local():
    return everyk.local_k("uci:glass", k="1-9:2", folds=3, predictors="linear,nearest")


@pytest.fixture(scope="session")
def published(glass):
    cells = [{"k": 1, "accuracy_percent": 70.09}, {"k": 3, "accuracy_percent": 50.0}]
    return glass.assign_attrs(published=json.dumps(cells))


@pytest.fixture(scope="session")
def awkward():
    """Names that HTML or Matplotlib could take for more than text. The first row is mislabelled."""
    rng, label = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame(rng.normal(size=(90, 2)) + 6 * label[:, None], columns=["a", "b"])
    frame["who"] = [f'"><img src=row{at}>' for at in range(90)]
    frame["class"] = np.array(AWKWARD)[[1, *label[1:]]]
    return everyk.sweep(frame, target="class", id="who", k="1-9").assign_attrs(dataset="</title>$\\a$ <b>" + "x" * 120)
