import numpy as np
import pandas as pd
import pytest

import everyk


@pytest.fixture(scope="session")
def patients() -> pd.DataFrame:
    """Two unequal classes on a coarse grid, so that distances tie. Some rows have no label, which leaves gaps."""
    rng = np.random.default_rng(0)
    sick = rng.random(300) < 0.25
    frame = pd.DataFrame((rng.normal(size=(300, 3)) + sick[:, None]).round(1), columns=["a", "b", "c"])
    frame["name"] = [f"p{row}" for row in range(300)]
    frame["class"] = np.where(sick, "sick", "well")
    frame.loc[[0, 17, 150], "class"] = None
    return frame


@pytest.fixture(scope="session")
def swept(patients):
    return everyk.sweep(patients, id="name", k="1-15", vote_ties="abstain", ties="order", name="patients")


@pytest.fixture(scope="session")
def glass():
    return everyk.sweep("uci:glass")


@pytest.fixture(scope="session")
def bagged(patients):
    return everyk.bag(patients, id="name", sizes=[8, 60], k=["sqrt", 1], repeats=6, replicas=7, name="patients")


@pytest.fixture(scope="session")
def predicted_k(patients):
    return everyk.local_k(patients, id="name", k="1-9:2", predictors="nearest", folds=3, name="patients")
