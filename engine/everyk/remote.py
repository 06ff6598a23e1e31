"""What inputs and stores behind URLs share: their file systems, and trying again after a passing fault."""

import errno
import logging
import re
import shutil
import socket
import ssl
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import fsspec
from fsspec.spec import AbstractBufferedFile
from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_exponential

from everyk.errors import EverykError, redact_url, without_secrets

FIRST_WAIT = 0.1
"""Seconds before the second retry. Each later wait is twice as long."""
RETRY_SECONDS = 30.0
"""How long after its first attempt an operation may still be retried."""
SILENT_SECONDS = 20
"""A web server that sends nothing for this long has failed."""
PERMANENT_ERRORS = (FileNotFoundError, NotADirectoryError, FileExistsError, PermissionError, IsADirectoryError)
_PERMANENT_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)
_UNSUPPORTED_CODES = (errno.ENOSYS, errno.ENOTSUP, errno.EINVAL, 524)  # Linux's own ENOTSUPP has no name in Python.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
log = logging.getLogger("everyk")

T = TypeVar("T")


def filesystem_at(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and its path there."""
    system, path = fsspec.url_to_fs(url, **storage_options(url))
    system.invalidate_cache()  # fsspec keeps a listing for the life of the process, and files come and go.
    return system, path


def storage_options(url: str) -> dict[str, Any]:
    """Return fsspec's options for a URL, under which web requests follow `http_proxy` and its kin."""
    options: dict[str, Any] = {}
    if re.search("(^|::)s3://", url):  # Otherwise s3fs asks for every file's size first, which doubles the requests.
        options["s3"] = {"max_concurrency": fsspec.config.conf.get("s3", {}).get("max_concurrency", 1)}
    for protocol in re.findall("(?:^|::)(https?)://", url):
        from aiohttp import ClientTimeout

        # aiohttp's own timeout would end any download after five minutes.
        client = {"trust_env": True, "timeout": ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)}
        options[protocol] = {"client_kwargs": client | fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})}
    return options


def retried(url: str, operation: Callable[[], T]) -> T:
    """Call an operation on `url` that is safe to repeat, and repeat it after a fault that may pass."""
    # tenacity keeps an error in a reference cycle with every caller's arrays, and a missing file is a common error.
    try:
        return operation()
    except Exception as error:
        if not _is_transient(error):
            raise
        log.warning("Trying %s again after an error: %s", redact_url(url), reason_of(error, url))
    return _retry_policy(FIRST_WAIT, RETRY_SECONDS)(operation)


class RemoteFile(AbstractBufferedFile):  # type: ignore[misc]
    """A file whose ranges are `retried`. Readers ask for large ones, but a decompressor needs `read_ahead`."""

    def __init__(self, url: str, system: Any, path: str, size: int, read_ahead: bool) -> None:
        self.url = url
        super().__init__(system, path, size=size, cache_type="readahead" if read_ahead else "none")

    def _fetch_range(self, start: int, end: int) -> Any:
        return retried(self.url, partial(self.fs.cat_file, self.path, start=start, end=min(end, self.size)))


class Download:
    """A temporary copy of a remote file, which is deleted with this object."""

    def __init__(self, system: Any, path: str) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="everyk-"), "download")
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)
        system.get_file(path, str(self.path))


def serves_ranges(system: Any, path: str) -> bool:
    """Tell whether parts of a file can be fetched. Many web servers send only whole files, or do not tell the size."""
    with system.open(path, cache_type="none") as file, suppress(ValueError):
        file.seek(1)
        file.read(1)
        return True
    return False


def true_cause(error: BaseException) -> BaseException:
    """fsspec reports every failure of a web request as a missing file, and gives the true one as its cause."""
    cause = error.__cause__
    return cause if isinstance(error, FileNotFoundError) and cause and _is_from_web(cause) else error


def reason_of(error: BaseException, url: str) -> str:
    """Return what an error says, without the secrets of the URL that it is about."""
    return without_secrets(str(cause := true_cause(error)), about=url) or type(cause).__name__


@cache
def _retry_policy(first_wait: float, seconds: float) -> Retrying:
    # Cached, as each holds a thread-local. Under Python 3.11, collecting one while Dask profiles freezes a worker.
    return Retrying(
        retry=retry_if_exception(_is_transient),
        wait=wait_exponential(multiplier=first_wait, max=8),
        stop=stop_after_delay(seconds) & stop_after_attempt(2),  # One attempt at a large download may take longer.
        reraise=True,
    )


def _is_from_web(error: BaseException) -> bool:
    return type(error).__module__.startswith("aiohttp.") or isinstance(error, TimeoutError)


def _is_transient(error: BaseException | None) -> bool:
    if not isinstance(error, Exception) or isinstance(error, EverykError):
        return False
    if _is_from_web(error := true_cause(error)):
        if hasattr(error, "status"):
            return error.status in _PASSING_STATUSES
        is_unknown_host = getattr(error, "errno", None) == socket.EAI_NONAME
        return not (is_unknown_host or isinstance(error, ssl.SSLError | ValueError))
    if isinstance(error, OSError):
        return not isinstance(error, PERMANENT_ERRORS) and error.errno not in _PERMANENT_CODES + _UNSUPPORTED_CODES
    # The clients of object stores wrap a lost connection in errors of their own.
    return _is_transient(error.__cause__ or error.__context__)
