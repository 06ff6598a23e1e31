"""A model's store: what may be replaced, kills, damage, and the fixtures that every release must open."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import everyk
from everyk import EveryKClassifier, EverykError
from everyk.store import models
from everyk.store.locking import locked
from everyk.store.paths import StorePath
from everyk.studies.predict.layout import load_model
from saved_models import assert_same_answers, grid

X, y = grid()


def fitted(rows=100):
    return EveryKClassifier(3, "inverse", scale="none").fit(X[:rows], y[:rows])


def rows_in(location):
    return len(everyk.open_model(location)._model.train)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(models, "CHUNK_BYTES", 700)


@pytest.fixture
def saved(tmp_path):
    fitted().save(tmp_path / "m.zarr")
    return tmp_path / "m.zarr"


def test_only_a_model_is_replaced_and_only_if_that_is_asked(saved, stored, tmp_path):
    with pytest.raises(EverykError, match=r"holds a model already.*overwrite=True"):
        fitted(50).save(saved)
    (saved / "notes.txt").write_text("mine")
    fitted(50).save(saved, overwrite=True)
    assert rows_in(saved) == 50
    assert len([*saved.iterdir()]) == 5
    for path in (stored, tmp_path, saved / "notes.txt"):
        with pytest.raises(EverykError, match="left alone"):
            fitted().save(path, overwrite=True)
    with pytest.raises(EverykError, match="holds a model, so it is left alone"):
        everyk.sweep(X, y, k=1, out=saved, overwrite=True)
    with locked(StorePath.at(saved)), pytest.raises(EverykError, match="Another run is writing"):
        fitted().save(saved, overwrite=True)


def test_saving_back_writes_what_is_new_and_loses_nobody_elses_rows(saved):
    one, other = everyk.open_model(saved), everyk.open_model(saved)
    files = {path: path.stat().st_ino for path in saved.glob("*/*/c/**/*")}
    for row in range(100, 107):
        one.partial_fit(X[row : row + 1], y[row : row + 1]).save(saved)
    assert all(path.stat().st_ino == inode for path, inode in files.items())
    parts = json.loads((saved / "zarr.json").read_text())["attributes"]["parts"]
    assert [part["length"] for part in parts["features"]] == [100, 4, 2, 1]
    assert_same_answers(everyk.open_model(saved), fitted(107), X)
    with pytest.raises(EverykError, match="holds another model"):
        other.partial_fit(X[-1:], y[-1:]).save(saved)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("case", "step"),
    [("addition", 4), *(pytest.param(case, 1, marks=pytest.mark.slow) for case in ("addition", "first", "other"))],
)
def test_a_kill_at_any_write_leaves_the_old_model_or_the_new(case, step, memory, monkeypatch):
    new = fitted().partial_fit(X[100:], y[100:] + 1) if case == "addition" else fitted(120)
    monkeypatch.setattr("everyk.store.locking._has_ended", lambda pid: True)
    seen = set()
    for survived in itertools.count(0, step):
        url, count = f"{memory}/{survived}", itertools.count()
        if case != "first":
            fitted(60 if case == "other" else 100).save(url)

        def until_killed(method, count=count, survived=survived):
            def change(*arguments):
                if next(count) >= survived:
                    raise Killed
                method(*arguments)

            return change

        with monkeypatch.context() as patch:
            for name in ("write", "remove"):
                patch.setattr(StorePath, name, until_killed(getattr(StorePath, name)))
            try:
                new.save(url, overwrite=True)
                break
            except Killed:
                pass
        if is_whole := (StorePath(url) / "zarr.json").exists():
            assert everyk.verify(url) == []
        seen.add(rows_in(url) if is_whole else None)
        new.save(url, overwrite=is_whole)
        assert len(StorePath(url).entries()) <= 5
    assert seen == {{"addition": 100, "first": None, "other": 60}[case], 120}


def test_damage_to_any_file_is_noticed_and_can_be_saved_over(saved):
    for path in [path for path in saved.rglob("*") if path.is_file()]:
        content, name = path.read_bytes(), path.relative_to(saved).as_posix()
        at = content.find(b'"shape": [') + 10 if name.count("/") == 2 else len(content) // 2
        for damaged in (None, content[:-1], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            assert name in everyk.verify(saved)[0]
            if "/c/" in name or name == "zarr.json":
                with pytest.raises(EverykError, match=name):
                    everyk.open_model(saved)
        path.write_bytes(content)
    first, second, *_ = sorted(saved.glob("features-*/features/c/*/0"))
    shutil.copy(first, second)
    assert everyk.verify(saved) == [f"{second.relative_to(saved)} is damaged"]
    fitted().save(saved, overwrite=True)
    assert everyk.verify(saved) == []


@pytest.mark.parametrize(("name", "new"), [("classifier", "new.csv"), ("regressor", "new.csv"), ("sparse", "new.npz")])
def test_models_of_format_1_give_their_recorded_answers(name, new, tmp_path):
    """Release 2.0.0 wrote them. The classifier is a calibrated blend with a cutoff, and has rows that were added."""
    shutil.unpack_archive(Path(__file__).with_name("models-1.zip"), tmp_path)
    assert everyk.verify(tmp_path / f"{name}.zarr") == []
    table = everyk.open_model(tmp_path / f"{name}.zarr").predict_table(tmp_path / new)
    for column, recorded in json.loads((tmp_path / "answers.json").read_text())[name].items():
        is_number = table[column].dtype.kind == "f"
        assert table[column].tolist() == (pytest.approx(recorded, rel=1e-12) if is_number else recorded)


def test_a_newer_format_is_refused(saved):
    root = json.loads((saved / "zarr.json").read_text())
    root["attributes"]["model_format"] += 1
    (saved / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(EverykError, match=r"format version 2.*Upgrade everyk"):
        everyk.open_model(saved)


def test_a_model_that_is_replaced_while_it_is_opened_is_opened_again(saved, monkeypatch):
    names = models.StoredModel.names

    def replace_first(stored, series):
        monkeypatch.setattr(models.StoredModel, "names", names)
        fitted(50).save(saved, overwrite=True)
        return names(stored, series)

    monkeypatch.setattr(models.StoredModel, "names", replace_first)
    assert rows_in(saved) == 50


def test_features_larger_than_the_memory_stay_in_the_store(saved):
    model = everyk.open_model(saved)
    model._adopt(load_model(saved, memory=100).model)
    assert not isinstance(model._model.train.values, np.ndarray)
    model.partial_fit(X[100:110], y[100:110]).partial_fit(X[110:], y[110:]).save(saved)
    assert_same_answers(model, fitted(120), X)
    assert_same_answers(everyk.open_model(saved), fitted(120), X)
    model._adopt(load_model(saved, memory=100).model)
    fitted(50).save(saved, overwrite=True)
    with pytest.raises(EverykError, match="has been replaced"):
        model.predict(X)
