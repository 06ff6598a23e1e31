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


def remember(run: str, key: Hashable, size: int, room: int, make: Callable[[], T]) -> T:
    """`make()`, once for all threads. Past `room` bytes in all, the entries that were used longest ago go."""
    with _lock:
        if (run, key) not in _entries and run not in _ended:
            held = size + sum(entry.size for entry in _entries.values())
            for old in [old for old, entry in _entries.items() if entry.size]:
                if held > room:
                    held -= _entries.pop(old).size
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
    with _lock:
        _ended.extend(runs)
        for key in [key for key in _entries if key[0] in runs]:
            del _entries[key]
