"""Bad input gets one message that names the cause, before the study searches."""

import numpy as np
import pandas as pd
import pytest

import everyk
from everyk.search import searcher
from everyk.studies.base import copies
from spying import spy

TABLE = pd.DataFrame({"width": np.arange(12.0), "height": np.arange(12.0) % 5, "class": list("ab") * 6})
CONTINUOUS = pd.DataFrame({"width": np.arange(1000), "price": np.arange(1000) + 0.5})
EVERY_STUDY = [
    ("no-such-file.csv", {}, "no-such-file.csv"),
    (TABLE, {"target": "diagnosis"}, "diagnosis"),
    (TABLE[:0], {}, "no rows|empty"),
    (TABLE.assign(**{"class": "a"}), {}, "'class'.*only one class"),
    (TABLE.replace({"width": {7.0: np.inf}}), {}, "'width'.*row 7"),
    (TABLE, {"k": 12}, "k=12 is too large"),
    (TABLE, {"k": 0}, "k"),
    (TABLE, {"metric": "manhatan"}, "manhattan"),
    (TABLE, {"matric": "gower"}, "metric"),
    (TABLE, {"folds": 13}, "too few for 13 folds"),
    (TABLE, {"metric": "cosine"}, "Row 0 .*zero vector"),
    (TABLE.assign(colour=list("rgb") * 4), {"metric": "cosine"}, "'colour'"),
    (TABLE, {"missing": "max", "scale": "standard"}, "needs scale=minmax"),
]
SWEEP = [
    ({"rules": ["majorty"]}, "majority"),
    ({"folds": 2, "test": TABLE}, "either folds or a test set"),
    ({"group": [0] * 12}, "no row that may vote"),
    ({"group": [0] * 9 + [1] * 3, "k": 4}, "3 or less"),
    ({"folds": 3, "k": 9}, "8 or less"),
    ({"test": TABLE, "k": 13}, "12 or less"),
]
BAG = [
    ({"sizes": [12]}, "leaves no test rows"),
    ({"sizes": ["100%"]}, "leaves no test rows"),
    ({"sizes": [13], "test": TABLE}, "more than the training rows"),
    ({"sizes": [8], "group": [0] * 6 + [1] * 6}, "no whole group"),
    ({"features": [3]}, "more than the 2 columns"),
    ({"features": [1], "subspace": 2}, "subspace=2"),
    ({"draw": 7, "replace": False}, "more than the 6 training rows"),
    ({"draw": 2, "k": 3}, "a replica of 2"),
    ({"keep": 26}, "more than the 25 replicas"),
    ({"keep": 2, "replace": False}, "out-of-bag"),
    ({"rules": ["exact"], "ties": "all"}, "no closed form"),
    ({"rules": ["prodcut"]}, "product"),
]


@pytest.mark.parametrize(
    ("study", "data", "options", "message"),
    [(study, *case) for study in ("sweep", "bag", "local_k") for case in EVERY_STUDY]
    + [(study, TABLE, *case) for study, some in (("sweep", SWEEP), ("bag", BAG)) for case in some]
    + [
        (study, CONTINUOUS, {"task": task}, "classes only")
        for study in ("bag", "local_k")
        for task in (None, "regression")
    ],
)
def test_bad_input_is_refused_before_the_search(monkeypatch, study, data, options, message):
    monkeypatch.setattr(copies, "search_near_copies", lambda *_: None)  # That comes first, as it decides who may vote.
    searches = spy(monkeypatch, searcher, "rank")
    with pytest.raises(everyk.EverykError, match=message):
        getattr(everyk, study)(data, **options)
    assert not searches


def test_k_may_come_from_a_result_or_as_a_range():
    first = everyk.sweep("uci:iris", k=[1, 4])
    for k, expected in ((first.k, [1, 4]), (first.k[1], [4]), (np.array(3), [3])):
        assert everyk.sweep("uci:iris", k=k).k.values.tolist() == expected
    assert everyk.bag("uci:iris", k="1-5:2,sqrt", repeats=1).k.values.tolist() == [[1, 3, 5, 9]]


def test_an_argument_of_another_function_is_not_ignored():
    with pytest.raises(everyk.EverykError, match="no option 'test'"):
        everyk.local_k("uci:iris", test="uci:iris")


def test_many_codes_of_which_a_few_have_points_stay_classes():
    codes = np.tile([*range(22), 2.1, 2.2], 4)
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(24, 3)), (4, 1)) + rng.normal(size=(96, 3)) / 4
    for study in (everyk.sweep, everyk.bag):
        assert study(X, codes, k=1).sizes["class_name"] == 24


def test_coverage_needs_the_folds_that_the_sweep_had():
    X, y = TABLE[["width", "height"]], TABLE["class"]
    swept = everyk.sweep(X, y, fold_column=np.arange(12) // 4, k=1)
    with pytest.raises(everyk.EverykError, match="run with `fold_column`"):
        everyk.predict((X, y), X, from_=swept, coverage=0.5)


def test_a_frame_keeps_the_features_that_a_sweep_lacked(caplog):
    caplog.set_level("INFO", "everyk")
    X, y = TABLE[["width", "height"]], TABLE["class"]
    predicted = everyk.predict((X, y), X + 0.3, from_=everyk.sweep(X[["width"]], y, k=1, rules="majority"))
    pd.testing.assert_frame_equal(predicted, everyk.predict((X, y), X + 0.3, k=1))
    assert "features ('height')" in caplog.text


def test_given_distances_may_lack_a_time():
    distances, time = np.abs(np.subtract.outer(*[np.arange(40.0)] * 2)), np.where(np.arange(40) == 9, np.nan, range(40))
    swept = everyk.sweep(distances, np.arange(40) % 2, metric="precomputed", time=time, k=1)
    assert swept.neighbour.sel(example=[9 + 1, 20]).values.ravel().tolist() == [8, 19]


def test_tune_takes_one_scale_or_several():
    with pytest.raises(everyk.EverykError, match="not both"):
        everyk.tune(TABLE, scale="minmax", scales="standard", folds=2)
