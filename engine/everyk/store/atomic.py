"""Atomic writes of local files, for stores and for the files that commands write. It imports no heavy library."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, then flush it to the disk and rename it to `path`. A failure leaves `path` as it was."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:  # The message should name the user's file, and not the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) if error.errno else error from None
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """Write atomically to a path that a user named. A link is followed, and a pipe or device is written directly."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        with path.open("wb") as file:  # This also refuses a folder, or a file that is write-protected.
            yield file
    else:
        with atomic_write(path.resolve()) as file:
            yield file
