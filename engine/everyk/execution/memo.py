"""What a process keeps from task to task, such as an index of the reference rows, within a budget."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class _Entry:
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None


_entries: OrderedDict[tuple[str, Hashable], _Entry] = OrderedDict()
_ended: deque[str] = deque(maxlen=1024)
"""A task can outlive a run that was stopped. Nothing would free what it kept."""
_lock = threading.Lock()
_held = 0
"""The sum of the entries' sizes. A run of many folds has too many entries to add up for each new one."""


def remember(run: str, key: Hashable, size: int, room: int, make: Callable[[], T]) -> T:
    """`make()`, once for all threads. Past `room` bytes in all, the entries that were used longest ago go."""
    global _held
    with _lock:
        if (run, key) not in _entries and run not in _ended:
            while _held and _held + size > room:
                _held -= _entries.pop(next(old for old, entry in _entries.items() if entry.size)).size
            _held += size
            _entries[run, key] = _Entry(size)
        if entry := _entries.get((run, key)):
            _entries.move_to_end((run, key))
    if entry is None:
        return make()
    with entry.lock:
        if entry.value is None:
            entry.value = make()
        return entry.value  # type: ignore[no-any-return]


def forget(runs: list[str]) -> None:
    global _held
    with _lock:
        _ended.extend(runs)
        for key in [key for key in _entries if key[0] in runs]:
            _held -= _entries.pop(key).size
