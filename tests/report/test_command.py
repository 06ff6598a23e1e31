import shutil

import pytest
from click.testing import CliRunner

import everyk
from everyk import EverykError
from everyk.cli.commands import report
from everyk.errors import as_flags


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    everyk.bag("uci:iris", repeats=2, replicas=3, out=folder / "iris.zarr")
    return folder


@pytest.fixture(autouse=True)
def _beside_a_copy(stored, tmp_path, monkeypatch):
    shutil.copytree(stored, tmp_path / "runs")
    monkeypatch.chdir(tmp_path)


def run(line):
    done = CliRunner().invoke(report, line, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def test_the_page_goes_beside_a_store_or_into_a_folder_and_replaces_an_earlier_one(tmp_path):
    run("runs/iris.zarr/")
    run("runs")
    assert (tmp_path / "runs/iris.html").read_bytes() == (tmp_path / "runs/report.html").read_bytes()
    run("runs --title Zweiter-Blick --score balanced")
    page = (tmp_path / "runs/report.html").read_text("utf-8")
    assert "<h1>Zweiter-Blick</h1>" in page
    assert "Balanced accuracy (%)" in page


@pytest.mark.parametrize(("format", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG")])
def test_figures_are_saved_over_earlier_figures_only(format, start, tmp_path):
    line = f"runs --out new/page.html --figures figures --format {format}"
    run(line)
    run(line)
    (figure,) = (tmp_path / "figures").iterdir()
    assert figure.name == f"bagging-iris-features-all-k-sqrt.{format}"
    assert figure.read_bytes().startswith(start)
    figure.write_text("mine")
    with as_flags(), pytest.raises(EverykError, match="Choose another --figures"):
        run(line)
    assert figure.read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runs --out notes.html", "is no everyk report"),
        ("runs --out runs", "is no everyk report"),
        ("runs --figures notes.html", "Give --figures a folder"),
        ("runs --format png", "Add --figures"),
        ("nowhere", "Check the path"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(line, message, tmp_path):
    (tmp_path / "notes.html").write_text("My notes on the everyk report.")
    with as_flags(), pytest.raises(EverykError, match=message):
        run(line)
    assert [page.read_text() for page in tmp_path.rglob("*.html")] == ["My notes on the everyk report."]
