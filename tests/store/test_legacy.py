"""The stores that release 1.0.0 wrote open whole in every release, whatever options and defaults it has."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import everyk
from everyk.registry import study_named
from everyk.store.legacy import FORMER_VALUES, settings_of, upgrade_result

DISTANCE = "metric scale missing"
VOTING = "ties seed vote_ties class_weight temperature threshold"
FIRST_OPTIONS = {
    "sweep": f"{DISTANCE} {VOTING} score positive k rules folds",
    "local-k": f"{DISTANCE} {VOTING} k rule predictors protocol folds repeats",
    "bag": f"{DISTANCE} ties seed score positive sizes repeats replicas features k rules vote_ties floor folds "
    "test_size draw replace stratify keep subspace",
    "tune": f"{DISTANCE} p weights empty_rows {VOTING} score positive scales metrics k rules blend folds peers "
    "leave_out",
    "neighbours": f"{DISTANCE} p weights empty_rows k",
    "value": f"{DISTANCE} p weights empty_rows k depth folds seed",
}
"""The options with which each study was first released. Add a line when a study is released, and never change one."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version-1")
    shutil.unpack_archive(Path(__file__).with_name("version-1.zip"), folder)
    return folder


@pytest.mark.parametrize("kind", ["sweep", "bag", "local-k"])
def test_every_variable_reads_as_it_was_written(kind, folder):
    result = everyk.open_store(folder / f"{kind}.zarr")
    for name, checksum in json.loads((folder / "checksums.json").read_text())[kind].items():
        assert hashlib.sha256(json.dumps(result[name].values.tolist()).encode()).hexdigest()[:16] == checksum, name
    assert everyk.verify(folder / f"{kind}.zarr") == []


def test_tables_and_the_report_come_from_them(folder):
    bag, local, sweep = results = everyk.open_stores(folder)
    accuracy, fusion = everyk.tables.accuracy(results), everyk.tables.fusion(results)
    assert accuracy.accuracy.mean() == pytest.approx(float(sweep.correct.mean()))
    assert fusion.error.mean() == pytest.approx(1 - float(bag.correct.where(bag.tested).mean("example").mean()))
    assert everyk.tables.local_k(results).accuracy.mean() == pytest.approx(float(local.correct.mean()))
    assert set(everyk.audit(sweep).id) == set(sweep.id.values)
    assert "insects" in everyk.report.render(results)


@pytest.mark.parametrize("kind", FIRST_OPTIONS)
def test_every_later_option_has_a_former_value(kind):
    later = study_named(kind).options.model_fields.keys() - FIRST_OPTIONS[kind].split()
    assert FORMER_VALUES.get(kind, {}).keys() == later, "Record in store/legacy.py what was done without the option."


@pytest.mark.parametrize("kind", ["sweep", "bag", "local-k"])
def test_an_old_result_is_upgraded_in_memory(kind, folder):
    old = everyk.open_store(folder / f"{kind}.zarr")
    assert json.loads(old.attrs["settings"]).keys() == set(FIRST_OPTIONS[kind].split())
    url = "https://me:hunter2@example.org/a.csv"
    upgraded = upgrade_result(old.assign_attrs(source=json.dumps({"data": url}), notes=json.dumps([f"Read {url}."])))
    assert json.loads(upgraded.attrs["settings"]).keys() == study_named(kind).options.model_fields.keys()
    assert (upgraded.attrs["columns"], upgraded.attrs["column_names"], upgraded.attrs["warnings"]) == (0, "{}", "[]")
    assert "hunter2" not in str(upgraded.attrs)
    assert upgraded.encoding["source"] == old.encoding["source"]
    assert upgrade_result(upgraded) is upgraded


def test_the_classifiers_old_weights_are_those_of_the_classes(folder):
    old = everyk.open_store(folder / "sweep.zarr")
    settings = settings_of(old.assign_attrs(settings=json.dumps({"weights": [1.0, 2.0]})))
    assert (settings["by_class"], settings["weights"]) == ([1.0, 2.0], None)


def test_a_new_default_changes_nothing_about_an_old_store(tmp_path, caplog):
    shutil.unpack_archive(Path(__file__).parents[1] / "release_1" / "written.zip", tmp_path)
    store, options = tmp_path / "sweep.zarr", {"k": "1-7:2", "rules": "majority,dudani"}
    old, fresh = everyk.open_store(store), everyk.sweep("uci:iris", **options, copies="vote", name="flowers")

    assert study_named("sweep").options.model_fields["copies"].default == "auto"
    assert settings_of(old)["copies"] == "vote"
    assert everyk.tables.accuracy(old).equals(everyk.tables.accuracy(fresh))
    assert "copies" not in " ".join(everyk.tables.compare([old, fresh])["settings"])
    with caplog.at_level("INFO", "everyk"):
        everyk.sweep("uci:iris", **options, copies="vote", out=store)
    assert "finished already" in caplog.text
    with pytest.raises(everyk.EverykError, match=r"other settings \(copies\)"):
        everyk.sweep("uci:iris", **options, out=store)
