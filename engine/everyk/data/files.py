"""Opening the bytes or the text at a path or an fsspec URL, with errors that a user can act on."""

import os
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from everyk.data import limits
from everyk.errors import EverykError, option, redact_url, without_query, without_secrets

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}


class Url(str):
    """A URL whose text hides its secrets, so that it is safe in any message. `with_secrets` gives the one to open."""

    original: str

    def __new__(cls, original: str) -> Self:
        url = super().__new__(cls, redact_url(original))
        url.original = original
        return url


def as_location(given: str | os.PathLike[str]) -> str:
    """Return a location as readers take it: a `Url`, or a path with its `~` written out."""
    location = os.fspath(given)
    return Url(with_secrets(location)) if is_url(location) else os.path.expanduser(location)  # noqa: PTH111


def with_secrets(location: str) -> str:
    """Return a location as the user gave it, to open it and never to show it."""
    return location.original if isinstance(location, Url) else location


def is_url(location: str) -> bool:
    return "://" in location


def file_name(location: str) -> PurePosixPath:
    """Return the last part of `location`, without a URL's query."""
    if is_url(location):
        location = without_query(redact_url(location))
    return PurePosixPath(PurePosixPath(location.replace("\\", "/")).name)


def filesystem(location: str) -> tuple[Any, str]:
    """Return the fsspec file system of a location, and its path there."""
    import fsspec

    if not is_url(location):  # fsspec would split a path at `::`.
        return fsspec.filesystem("file"), Path(location).absolute().as_posix()
    system, path = fsspec.url_to_fs(with_secrets(location))
    system.invalidate_cache()  # fsspec keeps a listing for the life of the process, and files come and go.
    return system, path


@contextmanager
def reading_errors(location: str) -> Iterator[None]:
    """Put a library's failure into the user's terms. Each storage backend and decoder has errors of its own."""
    try:
        yield
    except (EverykError, MemoryError):
        raise
    except Exception as error:
        # fsspec reports every failure of a web request as a missing file, and gives the true one as its cause.
        cause = (error.__cause__ or error) if isinstance(error, FileNotFoundError) else error
        if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
            raise EverykError(f"There is no file {location}. Check the path.") from None
        reason = without_secrets(str(cause), about=with_secrets(location)) or type(cause).__name__
        has_secrets = with_secrets(location) != location  # The cause's traceback would show them.
        raise EverykError(f"Cannot read {location}: {reason}") from (None if has_secrets else error)


@contextmanager
def open_file(location: str) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes. It is unpacked as it is read, if its name says that it is compressed."""
    compression = COMPRESSIONS.get(file_name(location).suffix.lower())
    with reading_errors(location), ExitStack() as stack:
        if is_url(location) or compression:
            system, path = filesystem(location)
            # Readers ask for large pieces themselves, but a decompressor for small ones.
            options = {} if compression else {"cache_type": "none"}
            file = stack.enter_context(
                system.open(path, **options, compression=None if compression == "zip" else compression)
            )
        else:
            file = stack.enter_context(Path(location).open("rb"))
        if compression == "zip":
            archive = zipfile.ZipFile(file)
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
            if len(members) != 1:
                raise EverykError(f"{location} holds {len(members)} files. Unpack it and name one of them.")
            file = stack.enter_context(archive.open(members[0]))
        yield file


def read_text(location: str, encoding: str, head: int | None = None) -> str:
    """Return a file's text without a byte-order mark, and with each line ending in a line feed.

    With `head`, return only the whole lines within about that many bytes.
    """
    raw = bytearray()
    with open_file(location) as file:
        while piece := file.read(limits.LINE_BYTES):
            if len(piece) == limits.LINE_BYTES and b"\n" not in piece and b"\r" not in piece:
                raise EverykError(f"{location} has a line of over {limits.LINE_BYTES // 2**20} MiB. Is it a table?")
            raw += piece
            limits.check_unpacked(len(raw), location)
            if head and len(raw) >= head:
                del raw[max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1 :]
                break
    remedy = (
        f"Give its encoding, such as {option('encoding', 'cp1252', bare=True)} or "
        f"{option('encoding', 'utf-16', bare=True)}, or save it as UTF-8. "
        f"{option('test_encoding')} is for a test set or new rows alone."
    )
    try:
        text = raw.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise EverykError(
            f"{option('encoding')}: {encoding!r} is no text encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise EverykError(f"{location}, line {line}: this is not {encoding} text. {remedy}") from None
    if "\0" in text:
        raise EverykError(f"{location} holds NUL bytes, so it is not {encoding} text. {remedy}")
    return normalise_text(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)


def normalise_text(text: str) -> str:
    """Make words equal that look the same, however their accents and spaces were typed."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def check_archive(file: IO[bytes], location: str) -> None:
    """Refuse a zip-based file that would unpack past the limit."""
    if zipfile.is_zipfile(file):
        limits.check_unpacked(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), location)
    file.seek(0)
