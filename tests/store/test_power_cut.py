"""Whatever is empty, cut short or another build's in an unfinished store is done again."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from everyk.execution import run as running
from everyk.store.paths import StorePath
from everyk.store.saved_steps import write_step
from everyk.store.writing import Writer
from spying import spy
from studies_in_small import assert_same, run, table

HARMS = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeros": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
}


def study(out):
    """It stages its input and saves steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "arrays_to_stage", lambda study, scheduler: dict(study.arrays) if out else {})
        options = {"k": "1,3", "folds": 2, "predictors": "nearest", "copies": "vote"}
        return run("local-k", table(60), out, None, options, workers=1)


@pytest.fixture(scope="module")
def nearly(tmp_path_factory):
    store = tmp_path_factory.mktemp("nearly") / "s.zarr"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("everyk.store.writing.write_checksums", interrupt)
        study(store)
    return store, study(None)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture
def resumed(nearly, tmp_path):
    """Lends an unfinished store to be spoilt, then requires the right result."""

    @contextmanager
    def spoilt():
        store = shutil.copytree(nearly[0], tmp_path / "s.zarr")
        yield store
        assert_same(study(store), nearly[1])
        assert not [*store.glob("_work"), *store.rglob("*.partial")]

    return spoilt


@pytest.mark.parametrize("harm", HARMS)
def test_every_file_but_the_record_is_spoilt(harm, resumed):
    with resumed() as store:
        files = [path for path in store.rglob("*") if path.is_file() and path.name != "run.json"]
        assert {"steps", "input", "correct"} <= {part for path in files for part in path.parts}
        for path in files:
            path.write_bytes(HARMS[harm](path.read_bytes()))
        (store / "zarr.json").write_text('{"attri')
        (store / "correct" / ".0.partial").write_text("")


@pytest.mark.parametrize("content", [b"", b'{"fingerprint": {"ki', None])
def test_the_record_is_spoilt(content, resumed):
    with resumed() as store:
        (store / "notes.txt").write_text("mine")
        (store / "_work/run.json").unlink()
        if content is not None:
            (store / "_work/run.json").write_bytes(content)
    assert (store / "notes.txt").read_text() == "mine"


def test_only_what_is_spoilt_is_done_again(resumed, monkeypatch):
    saves = spy(monkeypatch, Writer, "save", lambda writer, key, arrays: key)
    with resumed() as store:
        shutil.rmtree(store / "correct/c")
        step = max(store.glob("_work/steps/*"))
        step.write_bytes(b"")
    assert saves == [step.stem.split("-", 2)[2]]


def test_another_builds_steps_and_input_are_not_trusted(resumed):
    with resumed() as store:
        record = json.loads((store / "_work/run.json").read_text())
        (store / "_work/run.json").write_text(json.dumps(record | {"build": "another"}))
        shutil.rmtree(store / "correct/c")
        for step in store.glob("_work/steps/*"):
            write_step(StorePath.at(step), {"other": np.zeros(1)})
        (staged,) = store.glob("_work/input/*")
        shutil.copy(staged / "train_row/c/0", staged / "train_label/c/0")
