"""The manual's examples run and print what it shows, its tables match the code, and its links lead somewhere.

A page's blocks run in order, in one folder and one namespace. `python` and `sh` blocks must succeed. `pycon` and
`console` blocks must also print what follows each prompt, where `...` stands for any text. `text` blocks do not run.
"""

import doctest
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from everyk.options import option_fields
from everyk.registry import all_studies

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
BLOCK = re.compile(r"^```(python|pycon|sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
PLAIN_COMMAND = re.compile(r"^(everyk [^\n|<>$&;*\\]*)$", re.MULTILINE)
"""A line that needs no shell. It runs in this process, which saves two seconds of imports."""


def printed(script, command):
    parts = []
    for part in filter(str.strip, PLAIN_COMMAND.split(script.replace("\\\n", ""))):
        if PLAIN_COMMAND.fullmatch(part):
            parts.append(command(*shlex.split(part, comments=True)[1:]).out)
        else:
            run = subprocess.run(["bash", "-euo", "pipefail", "-c", part], capture_output=True, text=True)
            assert run.returncode == 0, run.stderr
            parts.append(run.stdout)
    return "".join(parts)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * ("import scanpy" in text))
        for page, text in PAGES.items()
        if BLOCK.search(text)
    ],
)
def test_examples_print_what_is_shown(page, command, monkeypatch):
    if "import scanpy" in PAGES[page]:
        pytest.importorskip("scanpy")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("EVERYK_DATA", raising=False)
    for folder in ("data", "jobs"):
        shutil.copytree(ROOT / folder, folder)
    names = {}
    for language, code in BLOCK.findall(PAGES[page]):
        if language == "python":
            exec(code, names)
        elif language == "pycon":
            session, failures = doctest.DocTestParser().get_doctest(code, names, page, None, 0), []
            doctest.DocTestRunner(None, False, doctest.ELLIPSIS).run(session, out=failures.append, clear_globs=False)
            assert not failures, "".join(failures)
            names = session.globs
        elif language == "sh":
            printed(code, command)
        else:
            _, *parts = PROMPT.split(code)
            for line, shown in zip(parts[::2], parts[1::2], strict=True):
                real = printed(line, command)
                assert doctest.OutputChecker().check_output(shown, real, doctest.ELLIPSIS), f"$ {line}\n{real}"


def test_generated_tables_are_current():
    filled = runpy.run_path(ROOT / "docs" / "generate.py")["filled"]
    assert [page for page, text in PAGES.items() if filled(text) != text] == [], "Run python docs/generate.py"


def test_every_option_of_every_study_is_listed():
    listed = set(re.findall(r"(?m)^\| `(\w+)` \|", PAGES["docs/reference/options.md"]))
    assert {name for study in all_studies() for name in option_fields(study.options)} - listed == set()


def anchors(path):
    prose = re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_links_lead_to_files_and_headings():
    broken = []
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (ROOT / page).parent / target if target else ROOT / page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page}: {target}#{anchor}")
    assert broken == []


def test_the_pages_that_code_and_jobs_name_exist():
    files = [*ROOT.glob("engine/**/*.py"), *ROOT.glob("benchmarks/*.py"), *ROOT.glob("jobs/*.toml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named and named - set(PAGES) == set()
