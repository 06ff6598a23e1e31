"""Writing the page and its figures, over nothing but earlier ones."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from everyk.errors import EverykError
from everyk.render.canvas import SIGNATURE, save
from everyk.render.chapters import FigureSpec
from everyk.report.sections import sections
from everyk.scoring.runs import Run

_SIGNED = re.compile(b'(?:name="generator" content="|<dc:title>|tEXtSoftware\0)' + SIGNATURE.encode())


def require_free(path: Path, option: str) -> None:
    """Refuse a path that holds anything but an everyk page or figure."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2048)
        if not start or _SIGNED.search(start):
            return
    if path.exists():
        raise EverykError(f"{path} exists and is no everyk report, so it is left alone. Choose another {option}.")


def save_figures(runs: list[Run], folder: Path, format: str) -> int:
    """Write every figure of the report, and return how many there are."""
    if folder.exists() and not folder.is_dir():
        raise EverykError(f"{folder} is a file. Give --figures a folder.")
    plates = {folder / f"{stem}.{format}": plate for stem, plate in _named(runs)}
    for path in plates:
        require_free(path, "--figures")
    folder.mkdir(parents=True, exist_ok=True)
    for path, plate in plates.items():
        save(plate.draw(), path)
    return len(plates)


def _named(runs: list[Run]) -> Iterator[tuple[str, FigureSpec]]:
    """Names that any file system takes, and that differ even where it ignores case."""
    taken: set[str] = set()
    for section in sections(runs):
        for plate in section.plates:
            stem = "-".join([section.id, *_words(plate.name.casefold())])[:60]
            while stem in taken:
                stem += f"-{len(taken)}"
            taken.add(stem)
            yield stem, plate


def _words(text: str) -> list[str]:
    """Runs of letters and digits, with the combining marks that many scripts write their vowels in."""
    return "".join(sign if unicodedata.category(sign)[0] in "LMN" else " " for sign in text).split()
