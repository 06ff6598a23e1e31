"""Trying again after a storage error that may pass."""

import errno
import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from everyk.errors import without_secrets

if TYPE_CHECKING:
    from everyk.store.place import Place

FIRST_WAIT = 0.1
PATIENCE = 30.0
"""Seconds after the first try from which no more are made."""
_LASTING = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL)
log = logging.getLogger("everyk")

P = ParamSpec("P")
T = TypeVar("T")


def retried(operation: Callable[Concatenate["Place", P], T]) -> Callable[Concatenate["Place", P], T]:
    """For a method of a place that can safely be repeated. It fails with an `OSError` that shows no secret."""

    @wraps(operation)
    def patient(place: "Place", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return _tries(FIRST_WAIT, PATIENCE)(operation, place, *args, **kwargs)
        except (MemoryError, UnicodeEncodeError):
            raise
        except Exception as error:  # Each storage back end has errors of its own.
            if isinstance(error, OSError) and place.url in str(error) and place.url == str(place):
                raise
            kind = next((kind for kind in _LASTING if isinstance(error, kind)), OSError)
            raise kind(f"Cannot use {place}: {_reason(error, place)}") from None

    return patient


@cache
def _tries(first_wait: float, patience: float) -> Retrying:
    """Shared, as each holds a thread-local. Under Python 3.11, collecting one while Dask profiles freezes a worker."""
    return Retrying(
        retry=retry_if_exception(_may_pass),
        wait=wait_exponential(multiplier=first_wait, max=8),
        stop=stop_after_delay(patience),
        before_sleep=_warn,
        reraise=True,
    )


def _may_pass(error: BaseException | None) -> bool:
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING) and error.errno not in _LASTING_CODES
    # The clients of object stores wrap a lost connection in errors of their own.
    return isinstance(error, Exception) and _may_pass(error.__cause__ or error.__context__)


def _warn(state: RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        log.warning(
            "Trying %s again after an error: %s", state.args[0], _reason(state.outcome.exception(), state.args[0])
        )


def _reason(error: BaseException | None, place: "Place") -> str:
    return without_secrets(str(error), about=place.url) or type(error).__name__
