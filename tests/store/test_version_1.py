"""Stores of format version 1, as its first release wrote them, open whole in every release."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import everyk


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
