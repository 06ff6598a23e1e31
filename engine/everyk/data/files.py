"""Opening the bytes or the text at a path or an fsspec URL, with errors that a user can act on."""

import os
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self, TypeVar

from everyk.data import limits
from everyk.errors import EverykError, option, redact_url, without_query

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
VERSION_FIELDS = ("size", "mtime", "ETag", "etag", "Last-Modified", "generation")
"""The fields by which fsspec's file systems tell one version of a file from the next."""

T = TypeVar("T")


class Location(str):
    """A path or a URL, for one reading of an input. Its text hides a URL's secrets, so it is safe in any message."""

    with_secrets: str
    """The location to open, and never to show."""
    versions: dict[str, object]
    """The version in which each of its files was first opened. Readers open a file many times."""
    copies: dict[str, Any]
    """The `Download` of each file whose server cannot send parts of it, and None for each whose server can."""

    def __new__(cls, given: str) -> Self:
        location = super().__new__(cls, redact_url(given))
        location.with_secrets, location.versions, location.copies = given, {}, {}
        return location


def as_location(given: str | os.PathLike[str]) -> Location:
    """Return a location as readers take it. A path has its `~` written out."""
    return given if isinstance(given, Location) else Location(os.path.expanduser(given))  # noqa: PTH111


def is_url(location: str) -> bool:
    return "://" in location


def file_name(location: str) -> PurePosixPath:
    """Return the last part of `location`, without a URL's query."""
    if is_url(location):
        location = without_query(redact_url(location))
    return PurePosixPath(PurePosixPath(location.replace("\\", "/")).name)


def filesystem(location: str) -> tuple[Any, str]:
    """Return the fsspec file system of a location, and its path there."""
    from everyk.remote import filesystem_at

    if is_url(location):
        return filesystem_at(as_location(location).with_secrets)
    return filesystem_at("file://")[0], Path(location).absolute().as_posix()  # fsspec would split a path at `::`.


@contextmanager
def reading_errors(location: str) -> Iterator[None]:
    """Put a library's failure into the user's terms. Each storage backend and decoder has errors of its own."""
    try:
        yield
    except (EverykError, MemoryError):
        raise
    except Exception as error:
        from everyk.remote import reason_of, true_cause

        cause, given = true_cause(error), as_location(location).with_secrets
        if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
            raise EverykError(f"There is no file {location}. Check the path.") from None
        shown = error if given == location else None  # Its traceback would show any secrets.
        raise EverykError(f"Cannot read {location}: {reason_of(error, given)}") from shown


def attempt(location: str, operation: Callable[[], T]) -> T:
    """Call an operation that reads from `location`. At a URL, it is repeated after a fault that may pass."""
    with reading_errors(location):
        if not is_url(location):
            return operation()
        from everyk.remote import retried

        return retried(as_location(location).with_secrets, operation)


def changed_error(source: str) -> EverykError:
    return EverykError(
        f"{source} changed while it was being read, so no result was made. Run again once nothing writes to it, with "
        f"{option('overwrite', True)} if a store was begun."
    )


@contextmanager
def open_bytes(location: str, path: str | None = None, read_ahead: bool = False) -> Iterator[IO[bytes]]:
    """Open a file, or that at `path` in a folder's file system. Refuse it if it changes after its first opening."""
    location = as_location(location)
    with reading_errors(location):
        system, root = filesystem(location) if is_url(location) else (None, str(location))
        name = path or root
        local = None if system else Path(name)
        if system:
            from everyk.remote import Download, RemoteFile, serves_ranges

            if name not in location.copies:
                has_ranges = attempt(location, lambda: serves_ranges(system, name))
                location.copies[name] = None if has_ranges else attempt(location, lambda: Download(system, name))
            local = location.copies[name] and location.copies[name].path

        def check_version() -> Any:
            version = _local_version(local) if local else attempt(location, lambda: _remote_version(system, name))
            if location.versions.setdefault(name, version) != version:
                raise changed_error(location)
            return version

        size = check_version()["size"]
        file = local.open("rb") if local else RemoteFile(location.with_secrets, system, name, size, read_ahead)
        try:
            with file:
                yield file
        except Exception:
            check_version()  # A change would explain the failure.
            raise
        check_version()


def _local_version(path: Path) -> dict[str, Any]:
    status = path.stat()  # The time of a pipe changes as it is read.
    return {"size": status.st_size, "inode": status.st_ino, "mtime": path.is_file() and status.st_mtime_ns}


def _remote_version(system: Any, path: str) -> dict[str, Any]:
    system.invalidate_cache()
    return {field: value for field, value in system.info(path).items() if field in VERSION_FIELDS}


@contextmanager
def open_file(location: str) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes. It is unpacked as it is read, if its name says that it is compressed."""
    compression = COMPRESSIONS.get(file_name(location).suffix.lower())
    with open_bytes(location, read_ahead=bool(compression)) as file, ExitStack() as stack:
        if compression == "zip":
            archive = zipfile.ZipFile(file)
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
            if len(members) != 1:
                raise EverykError(f"{location} holds {len(members)} files. Unpack it and name one of them.")
            file = stack.enter_context(archive.open(members[0]))
        elif compression:
            from fsspec.compression import compr

            file = stack.enter_context(compr[compression](file, mode="r"))
        yield file


def read_text(location: str, encoding: str, head: int | None = None) -> str:
    """Return a file's text without a byte-order mark, and with each line ending in a line feed.

    With `head`, return only the first lines, of at least that many bytes in all.
    """
    raw, whole = bytearray(), 0  # The first `whole` bytes are whole lines.
    with open_file(location) as file:
        # No piece goes more than one byte past the limit of the line that it continues.
        while piece := file.read(limits.LINE_BYTES + 1 - (len(raw) - whole)):
            raw += piece
            whole = max(whole, raw.rfind(b"\n", whole) + 1, raw.rfind(b"\r", whole) + 1)
            if len(raw) - whole > limits.LINE_BYTES:
                raise EverykError(f"{location} has a line of over {limits.LINE_BYTES // 2**20} MiB. Is it a table?")
            limits.check_unpacked(len(raw), location)
            if head and whole >= head:
                del raw[whole:]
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
