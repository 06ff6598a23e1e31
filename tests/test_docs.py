"""The manual's examples run, its tables match the code, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCKS = {
    name: re.findall(r"^```(python|sh)\n(.*?)^```", path.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    for name, path in PAGES.items()
}
PLAIN_COMMAND = re.compile(r"^(everyk [^\n|<>$&;*\\]*)$", re.MULTILINE)
"""A line that needs no shell. It runs in this process, which saves two seconds of imports."""


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCKS[page]])
def test_examples_run(page, command, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("EVERYK_DATA", raising=False)
    names = {}
    for language, code in BLOCKS[page]:
        if language == "python":
            exec(code, names)
            continue
        for part in filter(str.strip, PLAIN_COMMAND.split(code)):
            if PLAIN_COMMAND.fullmatch(part):
                command(*shlex.split(part, comments=True)[1:])
            else:
                run = subprocess.run(["bash", "-euo", "pipefail", "-c", part], capture_output=True, text=True)
                assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES)
def test_generated_tables_are_current_and_links_exist(page):
    text = PAGES[page].read_text("utf-8")
    assert runpy.run_path(ROOT / "docs" / "generate.py")["filled"](text) == text, "Run python docs/generate.py"
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (PAGES[page].parent / target).exists(), target


def test_the_readme_shows_real_output(capsys):
    from everyk.cli import main

    command, shown = re.search(
        r"^```console\n\$ everyk (.*?)\n(.*?)^```", PAGES["README.md"].read_text("utf-8"), re.DOTALL | re.MULTILINE
    ).groups()
    with pytest.raises(SystemExit):
        main(command.split())
    assert set(shown.splitlines()) <= set(capsys.readouterr().out.splitlines())
