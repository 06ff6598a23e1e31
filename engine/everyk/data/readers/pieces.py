"""Cutting a large delimited file into smaller ones, so that a batch need not fit in memory."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from everyk.data import files, limits
from everyk.data.readers.delimited import HEAD_BYTES
from everyk.data.readers.layout import find_layout
from everyk.options.reading import Reading

_VALUE = re.compile(rb'[^\s,;|"]')
"""A cut needs this in the lines on both sides, since a reader drops lines of bare separators at a file's end."""


class Piece(NamedTuple):
    """A temporary file with the header of a large one, and some of its rows."""

    path: Path
    options: dict[str, Any]
    """The options for reading that give it the layout of the whole."""
    skipped: int
    """The number of lines that it lacks between the header and its first row."""


def delimited_pieces(given: Any, reading: Reading, size: int) -> Iterator[Piece]:
    """Yield pieces of about `size` bytes, each of which lasts until the next.

    There are none if the file is smaller, or is not a CSV or TSV file with a header and one byte to a line feed.
    """
    location = files.as_location(given)
    suffixes = [suffix.lower() for suffix in files.file_name(location).suffixes]
    if [suffix for suffix in suffixes if suffix not in files.COMPRESSIONS][-1:] not in ([".csv"], [".tsv"]):
        return
    if not files.is_url(location) and not Path(location).is_file():  # A pipe can be read only once.
        return
    with files.open_file(location) as file:
        if not all(file.read(HEAD_BYTES) for _ in range(size // HEAD_BYTES + 2)):
            return
    layout = find_layout(files.read_text(location, reading.encoding, HEAD_BYTES), location, reading, True)
    if not layout.header_row or not "\n,".encode(reading.encoding).endswith(b"\n,"):
        return
    options = {"sep": layout.sep, "header": "yes", "skip_rows": layout.header_row.above}
    with files.open_file(location) as file, tempfile.TemporaryDirectory(prefix="everyk-") as folder:
        header = b"".join(file.readline(limits.LINE_BYTES) for _ in range(layout.above))
        if b"\r" in header.replace(b"\r\n", b""):
            return
        path, rest, skipped = Path(folder, "piece.csv"), b"", 0
        while text := rest + (more := file.read(size)):
            limits.check_unpacked(len(text), location)
            end = _last_row_end(text) if more else len(text)
            if end:
                path.write_bytes(header + text[:end])
                yield Piece(path, options, skipped)
            rest, skipped = text[end:], skipped + text.count(b"\n", 0, end)


def _last_row_end(text: bytes) -> int:
    """Return a late position at which the text can be cut, outside any quoted cell; or 0 if there is none."""
    at = text.rfind(b"\n", 0, len(text) * 3 // 4) + 1
    quotes = text.count(b'"', 0, at)
    while (end := text.find(b"\n", at) + 1) > 0:
        quotes += text.count(b'"', at, end)
        following = text[end : text.find(b"\n", end) + 1]
        if not quotes % 2 and _VALUE.search(text, at, end) and _VALUE.search(following):
            return end
        at = end
    return 0
