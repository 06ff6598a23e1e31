"""Writing a local file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"
"""Ends the name of a file that is being written."""


@contextmanager
def written_aside(path: Path) -> Iterator[BinaryIO]:
    """A file that is flushed to the disk and then takes the place of `path`. After a failure, `path` is as it was."""
    draft = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) if error.errno else error from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """As `written_aside`, for a path that a user named: a link is followed, and a pipe or device is written to."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        with path.open("wb") as file:  # This also refuses a folder, or a file that is write-protected.
            yield file
    else:
        with written_aside(path.resolve()) as file:
            yield file
