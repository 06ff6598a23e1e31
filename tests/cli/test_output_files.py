"""An output file is replaced whole or not at all."""

import errno
import os
import stat
from pathlib import Path

import pytest

import everyk
from everyk import report


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("outputs") / "s.zarr"
    everyk.sweep("uci:iris", k="1,3", out=store)
    return store


def full_disk(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("words", "earlier"),
    [
        ("audit {}", "example,label,suggested,score,x,conflict\n"),
        ("predict uci:iris uci:iris --from {}", "example,predicted,x,distance\n"),
        ("report {}", '<meta name="generator" content="everyk report">'),
    ],
)
def test_a_full_disk_leaves_the_earlier_file(words, earlier, store, command, monkeypatch, no_figures):
    Path("mine").write_text(earlier)
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "mine" in command(*words.format(store).split(), "--out", "mine", code=2).err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"mine": earlier}


def test_a_full_disk_leaves_the_earlier_figure(store, tmp_path, monkeypatch):
    (tmp_path / "curve.svg").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        report.save(report.score_curve(everyk.open_store(store)), tmp_path / "curve.svg")
    assert (tmp_path / "curve.svg").read_text() == "earlier"


def test_links_modes_and_pipes_stay_what_they_are(store, command):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    command("audit", store, "--out", "link.csv")
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        command("audit", store, "--out", "pipe")
        assert pipe.read() == Path("private.csv").read_text() != ""
