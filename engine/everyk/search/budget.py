"""The memory and threads that a run may use, and the sizes of slabs and blocks that follow from them."""

import math
from dataclasses import dataclass

LARGEST_BLOCK = 1 << 15
MINUTE = 3e12
"""One core searches through about this many floating-point operations in a minute."""


@dataclass(frozen=True)
class Budget:
    """Half of a thread's memory is for reference rows, a quarter for its block, and a quarter is headroom."""

    threads: int
    """The number of tasks that run at once, on all workers together."""
    memory: int
    """The bytes that each thread may use."""
    threads_per_process: int
    """The threads of one process share the reference rows that it caches."""
    block: int | None = None
    device: str = "cpu"
    """The option of that name, but `cpu` for `auto` unless every worker had a GPU at the start."""

    @property
    def cache_bytes(self) -> int:
        """The bytes that a process may cache from task to task."""
        return self.memory * self.threads_per_process // 2

    def slab_rows(self, rows: int, row_bytes: int, shared: bool) -> int:
        """Return how many reference rows to search at a time. Rows that all threads share may fill the whole cache."""
        if rows * row_bytes <= (self.cache_bytes if shared else self.memory // 2):
            return rows
        return math.ceil(rows / math.ceil(rows / max(1, self.memory // 2 // row_bytes)))

    def block_rows(
        self, rows: int, row_bytes: int, row_operations: float, per_thread: int = 2, least: int = 1024
    ) -> int:
        """Return the examples in a block. Each thread gets `per_thread` blocks of `least` rows or more, if they fit."""
        if self.block:
            return min(self.block, rows)
        # Fewer than 4,096 queries would spend their time reading the reference rows, so those are sharded instead.
        for_time = int(MINUTE / row_operations)
        most = min(LARGEST_BLOCK, max(1, self.memory // 4 // row_bytes), for_time if for_time >= 4096 else rows)
        blocks = max(math.ceil(rows / most), min(per_thread * self.threads, rows // least))
        if blocks > self.threads:
            blocks += -blocks % self.threads
        return math.ceil(rows / blocks)
