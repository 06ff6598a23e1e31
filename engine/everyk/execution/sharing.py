"""Changes to the whole process, which runs that overlap must make once and undo once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def shared(change: Callable[[], AbstractContextManager[None]]) -> Callable[[], AbstractContextManager[None]]:
    """A context manager for many threads at once: the first to come enters `change`, and the last to go leaves it."""
    lock, stack, holders = threading.Lock(), ExitStack(), 0

    @contextmanager
    def held() -> Iterator[None]:
        nonlocal holders
        with lock:
            if not holders:
                stack.enter_context(change())
            holders += 1
        try:
            yield
        finally:
            with lock:
                holders -= 1
                if not holders:
                    stack.close()

    return held
