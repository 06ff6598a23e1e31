"""`save` and `open_model`: an opened model is the saved one. `tests/store/test_models.py` has kills and damage."""

import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone

import everyk
from everyk import EveryKClassifier, EverykError, EveryKRegressor
from everyk.metrics.fitted import FittedMetric
from everyk.studies.predict import layout
from saved_models import assert_same_answers, grid, mixed, sparse


def reopened(model, folder):
    model.save(folder / "m.zarr", overwrite=True)
    return everyk.open_model(folder / "m.zarr")


def test_the_format_has_a_place_for_every_field():
    named = [each for each in vars(layout).values() if isinstance(each, layout._Record)]
    for record in (records := [*named, *layout._LEARNT.values(), *layout._TRANSFORMS.values()]):
        stored = {field if isinstance(field, str) else field.field for field in record.fields.values()}
        assert {*stored, *record.elsewhere} == {field.name for field in fields(record.kind)}, record.kind

    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    assert family(FittedMetric) <= {record.kind for record in records}


def test_a_calibrated_classifier_of_a_table_comes_back_whole(tmp_path):
    (X, y), (new, _) = mixed(), mixed(30, seed=1)
    parameters = {"k": range(1, 9, 2), "class_weight": {"yes": 2}, "weights": {"age": 2}, "cutoff": "f1"}
    model = EveryKClassifier(**parameters, calibrate=True, coverage=0.8, workers=1)
    model.fit(X, y, sample_weight=np.arange(len(y)) % 3)
    opened = reopened(model, tmp_path)
    assert_same_answers(model, opened, new.assign(plan=["unseen", *new.plan[1:]]).iloc[:, ::-1])
    pd.testing.assert_frame_equal(model.explain(new), opened.explain(new))
    assert opened.get_params() == model.get_params() | {"k": (1, 3, 5, 7), "workers": None}
    assert (opened.k_, opened.rule_, opened.cutoff_) == (model.k_, model.rule_, model.cutoff_)
    assert opened.feature_names_in_.tolist() == model.feature_names_in_.tolist()
    assert clone(opened).fit(X, y, sample_weight=np.arange(len(y)) % 3).cutoff_ == model.cutoff_
    table = everyk.predict(tmp_path / "m.zarr", new.to_dict("records"))
    pd.testing.assert_frame_equal(table, model.predict_table(new), check_exact=True)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "rank"},
        {"metric": "cosine", "scale": "standard"},
        {"metric": "hamming"},
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ({"p": 3}, {"metric": "correlation", "empty_rows": "keep"}, {"metric": "tanimoto"})
        ),
        *(pytest.param({"metric": metric}, marks=pytest.mark.slow) for metric in ("gower", "precomputed")),
    ],
    ids=str,
)
def test_each_form_of_transform_comes_back(options, tmp_path):
    X, y = grid(40, columns=40 if options.get("metric") == "precomputed" else 5)
    X = X % 2 if options.get("metric") == "hamming" else X
    model = EveryKRegressor(3, "inverse", coverage=0.8, **options).fit(X, y + X[:, 0])
    new = grid(9, seed=1, columns=X.shape[1])[0]
    assert_same_answers(model, opened := reopened(model, tmp_path), new)
    if options.get("metric") not in ("tanimoto", "precomputed"):
        assert_same_answers(model, opened, np.where(new == 4, np.nan, new))


def test_sparse_rows_come_back_sparse(tmp_path):
    (X, y), (new, _) = sparse(), sparse(9, seed=1)
    X.data[::7] *= -1
    model = EveryKClassifier(3, "inverse", scale="standard").fit(X, y)
    assert_same_answers(model, opened := reopened(model, tmp_path), new)
    assert opened._model.members[0].sparse


@pytest.mark.parametrize(
    "classes",
    [
        np.array([True, False]),
        np.array([-3, 4], np.int8),
        np.array([1, 2**63 + 1], np.uint64),
        np.array([1.0, 2.0], np.float32),
        np.array(["1", "2"]),
        np.array(["a", "b" * 400], object),
        np.array(["\udc80", "日本"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_keep_their_type(classes, tmp_path):
    X, y = grid(20)
    model = EveryKClassifier(1, "majority").fit(X, classes[y // 20])
    np.testing.assert_array_equal(reopened(model, tmp_path).predict(X), model.predict(X), strict=True)


def test_xarray_reads_a_model(tmp_path):
    X, y = mixed()
    X["id"] = [*X.id[:-1], "long" * 99]
    X.attrs["roles"] = {"id": "id"}
    EveryKClassifier(3, "majority", scale="minmax").fit(X, y).save(tmp_path / "m.zarr")
    tree = xr.open_datatree(tmp_path / "m.zarr", engine="zarr")
    features, rows, fit = (tree[tree.attrs["parts"][name][0]["group"]] for name in ("features", "rows", "fit"))
    assert features["features"][:, 0].values.tolist() == X.age.tolist()
    assert rows["id"].values.tolist() == X.id.tolist()
    assert fit["class_name"].values[rows["label"].values].tolist() == y.tolist()
    assert fit["member0_factor"][0] == 1 / (X.age.max() - X.age.min())


def test_a_function_is_refused_and_nothing_is_written(tmp_path):
    def nearer(distance):
        return 1 / (1 + distance)

    with pytest.raises(EverykError, match="rules: a function cannot be saved"):
        EveryKClassifier(3, nearer).fit(*grid()).save(tmp_path / "m.zarr")
    assert not any(tmp_path.iterdir())


def test_a_model_keeps_nothing_of_its_machine(tmp_path):
    EveryKClassifier(3, "majority", scratch="s3://me:hunter2@host/x", workers=2).fit(*grid()).save(tmp_path / "m")
    root = (tmp_path / "m/zarr.json").read_text()
    assert "hunter2" not in root
    assert not {"workers", "device", "scratch"} & json.loads(root)["attributes"]["estimator"]["parameters"].keys()


def test_a_model_does_not_follow_the_callers_array(tmp_path):
    X, y = grid()
    new = X[:9].copy()
    model = EveryKClassifier(3, "inverse").fit(X[:60], y[:60]).partial_fit(X[60:], y[60:])
    before = model.predict_proba(new)
    X[:], y[:] = 1, 0
    np.testing.assert_array_equal(reopened(model, tmp_path).predict_proba(new), before)
