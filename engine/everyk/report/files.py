"""Saving the report's figures as files. Only a page or a figure that everyk wrote is ever overwritten."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from everyk.errors import EverykError, option
from everyk.render.canvas import SIGNATURE, save
from everyk.render.chapters import FigureSpec
from everyk.report.page import sections
from everyk.scoring.runs import Run

_SIGNED = re.compile(b'(?:name="generator" content="|<dc:title>|tEXtSoftware\0)' + SIGNATURE.encode())


def require_free(path: Path, flag: str) -> None:
    """Refuse a path that holds anything but an everyk page or figure. `flag` is the option that gave the path."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2048)
        if not start or _SIGNED.search(start):
            return
    if path.exists():
        raise EverykError(f"{path} exists and is no everyk report, so it is left alone. Choose another {flag}.")


def save_figures(runs: list[Run], folder: Path, format: str) -> int:
    """Write every figure of the report, and return how many there are."""
    if folder.exists() and not folder.is_dir():
        raise EverykError(f"{folder} is a file. Give {option('figures')} a folder.")
    figures = {folder / f"{stem}.{format}": figure for stem, figure in _file_stems(runs)}
    for path in figures:
        require_free(path, option("figures"))
    folder.mkdir(parents=True, exist_ok=True)
    for path, figure in figures.items():
        save(figure.draw(), path)
    return len(figures)


def _file_stems(runs: list[Run]) -> Iterator[tuple[str, FigureSpec]]:
    """Give each figure a name that any file system takes, and that differs from the others whatever the case."""
    taken: set[str] = set()
    for section in sections(runs):
        for figure in section.figures:
            stem = "-".join([section.id, *_words(figure.name.casefold())])[:60]
            while stem in taken:
                stem += f"-{len(taken)}"
            taken.add(stem)
            yield stem, figure


def _words(text: str) -> list[str]:
    """Split text into runs of letters and digits, with the combining marks that many scripts write their vowels in."""
    return "".join(sign if unicodedata.category(sign)[0] in "LMN" else " " for sign in text).split()
