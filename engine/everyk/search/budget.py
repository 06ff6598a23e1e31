"""How much each task may hold, and the block sizes that follow."""

import math
from dataclasses import dataclass

LARGEST_BLOCK = 1 << 15
MINUTE = 3e12
"""Floating-point operations in about a minute of one core's search."""


@dataclass(frozen=True)
class Budget:
    """Half of a thread's memory is for reference rows, a quarter for its block, and a quarter is headroom."""

    threads: int
    """Tasks that run at once, on all workers together."""
    memory: int
    """Bytes for each thread."""
    sharing: int
    """Threads in one process, which share the reference rows that it keeps."""
    block: int | None = None
    device: str = "cpu"
    """The option of that name, but `cpu` for `auto` unless every worker had a GPU at the start."""

    @property
    def kept(self) -> int:
        """Bytes that a process may keep from task to task."""
        return self.memory * self.sharing // 2

    def slab_rows(self, rows: int, row_bytes: int, shared: bool) -> int:
        """Reference rows to search at a time: all, if they fit. Rows that all threads share may take all their room."""
        if rows * row_bytes <= (self.kept if shared else self.memory // 2):
            return rows
        return math.ceil(rows / math.ceil(rows / max(1, self.memory // 2 // row_bytes)))

    def block_rows(self, rows: int, row_bytes: int, row_operations: float, each: int = 2, least: int = 1024) -> int:
        """Examples in a task: `each` tasks for every thread, of `least` rows or more, if memory and time allow."""
        if self.block:
            return min(self.block, rows)
        # Fewer than 4,096 queries would spend their time reading the reference rows, so those are sharded instead.
        for_time = int(MINUTE / row_operations)
        most = min(LARGEST_BLOCK, max(1, self.memory // 4 // row_bytes), for_time if for_time >= 4096 else rows)
        blocks = max(math.ceil(rows / most), min(each * self.threads, rows // least))
        if blocks > self.threads:
            blocks += -blocks % self.threads
        return math.ceil(rows / blocks)
