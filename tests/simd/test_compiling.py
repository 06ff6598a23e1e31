"""Whatever is wrong with the kernel cache costs a compile, and no edit leaves it stale."""

import errno
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import everyk
from everyk.simd import compiling
from everyk.simd.compiling import compiled_sources, kernel, sources_hash

PACKAGE = Path(everyk.__file__).parent


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "CACHE_FOLDER", tmp_path / "kernels")
    return compiling.CACHE_FOLDER


def double(x):
    return 2 * x


def compiles(value=3):
    """Whether a kernel that starts as in a new process has to be compiled. Its answer must be right."""
    fresh = kernel(double)
    assert fresh(value) == 2 * value
    return bool(fresh.stats.cache_misses)


def flipped(content):
    at = content.index(b"\x7fELF") + 100 if b"\x7fELF" in content else len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-9], lambda old: bytes(len(old)), flipped])
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    assert [compiles(), compiles()] == [True, False]
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_intact_file_under_another_name_is_not_run(folder):
    assert compiles(3) and compiles(0.25)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert compiles(3) and compiles(0.25)


def test_a_full_disk_leaves_no_file_and_is_named(folder, monkeypatch, caplog):
    def fill(path, content):
        path.write_text("cut")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with caplog.at_level("INFO", "everyk"):
        assert compiles() and compiles()
    assert list(folder.iterdir()) == []
    assert "No space left on device" in caplog.text


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("")
    assert compiles() and compiles()


@pytest.mark.parametrize("other", [3, 0.25])
def test_another_first_run_in_the_middle_of_a_save(folder, monkeypatch, other):
    replace = Path.replace

    def after_the_other(temporary, path):
        monkeypatch.setattr(Path, "replace", replace)
        assert compiles(other)
        return replace(temporary, path)

    monkeypatch.setattr(Path, "replace", after_the_other)
    assert compiles(3)
    assert not compiles(3) and not compiles(other)


def test_closures_and_named_tuples_of_one_name_are_told_apart(folder):
    def times(factor):
        return kernel(lambda pair: factor * pair.low)

    one, other = namedtuple("Pair", "low high"), namedtuple("Pair", "high low")
    assert [times(2)(one(1, 5)), times(3)(one(1, 5)), times(2)(other(1, 5))] == [2, 3, 10]
    assert len(list(folder.iterdir())) == 3


def test_code_that_holds_an_address_is_not_kept(folder):
    large = np.arange(200_000.0)
    assert kernel(lambda at: large[at])(7) == 7
    assert not folder.exists()


def test_the_key_follows_imports_of_every_form(tmp_path):
    files = {
        "new/deep/loop.py": "from pkg.simd.compiling import kernel\nfrom pkg.options.choices import A\nimport os",
        "overloads.py": "import numba\nimport pkg.plain\ndef late():\n    from pkg import inner",
        "options/choices.py": "from . import sibling\nfrom ..limits import (\n    B,  # (why)\n    most as m,\n)",
        "limits/__init__.py": "from pkg.options.choices import A",
        **dict.fromkeys(["simd/compiling.py", "plain.py", "inner.py", "options/sibling.py", "limits/most.py"], ""),
    }
    others = {"__init__.py": "import pkg.cli", "cli.py": "import pkg.new.deep.loop  # numba", "options/other.py": ""}
    for name, text in (files | others).items():
        (path := tmp_path / "pkg" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert compiled_sources(tmp_path / "pkg") == {tmp_path / "pkg" / name for name in files}


def test_only_edits_that_reach_kernels_change_the_key(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "everyk", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("cli", "store", "tables", "report"):
        for path in (copy / name).rglob("*.py"):
            path.write_bytes(path.read_bytes() + b"# Edited.\n")
    assert sources_hash(copy) == compiling.CACHE_FOLDER.name
    assert {path for path in copy.rglob("*.py") if b"\n@kernel" in path.read_bytes()} < compiled_sources(copy)
    (copy / "arrays.py").write_text("")
    assert sources_hash(copy) != compiling.CACHE_FOLDER.name
