"""The options that say where and how a study runs. The package `execution` acts on them. None changes a result."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from everyk.options import Accepts, Location, Options, one_of

MIN_MEMORY = 16_000_000
MAX_WORKERS = 1024
DEVICES = ("cpu", "cuda", "auto")


def _parse_memory(value: Any) -> int:
    from dask.utils import parse_bytes

    if not re.fullmatch(r"\d+(\.\d+)?(e\+?\d+)? ?([kmgt]i?b?|b)?", str(value), re.IGNORECASE):
        raise ValueError(f"{value!r} is not an amount of memory. Write 500MB or 2GB.")
    if (amount := parse_bytes(value)) < MIN_MEMORY:
        raise ValueError(f"{value!r} is too little to work in. Give at least 16MB.")
    return amount


def _parse_workers(value: Any) -> Any:
    if str(value) != "-1":
        return value
    from dask.system import CPU_COUNT

    return min(CPU_COUNT, MAX_WORKERS)


def _parse_device(value: Any) -> str:
    """Return the name of a device, which may be given as a `torch.device` too."""
    if re.fullmatch(r"cuda:\d+", str(value)):
        raise ValueError("Give 'cuda' without a number, and choose the card with CUDA_VISIBLE_DEVICES.")
    return str(value)


class Running(Options):
    """The options of every command that computes."""

    device: Annotated[str, one_of(DEVICES), BeforeValidator(_parse_device)] = Field(
        "cpu",
        description="Where shortlists are made: `cpu`; `cuda`, on each worker's GPU; or `auto`, on a GPU if there is "
        "one and the search is large. A GPU needs the extra `gpu`.",
    )
    workers: Annotated[int, Field(ge=1, le=MAX_WORKERS), BeforeValidator(_parse_workers)] | None = Field(
        None, description="Threads, or processes with `processes`. By default, or with -1, one for each core."
    )
    processes: bool = Field(
        False, description="Run on a local cluster of processes, with its dashboard, all on loopback."
    )
    scheduler: Annotated[str, BeforeValidator(str), Accepts(Location)] | None = Field(
        None, description="A Dask scheduler's address, or its scheduler file."
    )
    timeout: float = Field(
        30, gt=0, description="Seconds to wait for the scheduler, for workers, or for a cluster that runs no task."
    )
    memory: Annotated[int, BeforeValidator(_parse_memory), Accepts(str | float)] | None = Field(
        None, description="Memory for each worker's arrays, such as 2GB. By default a safe share of what it has."
    )
    block: int | None = Field(
        None, ge=1, description="Examples in a task and in a stored chunk. By default this follows from `memory`."
    )
    scratch: Annotated[str, BeforeValidator(str), Accepts(Location)] | None = Field(
        None,
        description="A folder or URL that all workers reach, for runs without a store. By default a temporary one.",
    )
    overwrite: bool = Field(False, description="Replace the everyk store at `out`. Nothing else is ever deleted.")
    dry_run: bool = Field(
        False, description="Only say how many tasks, and how much memory, disk and arithmetic, the run needs."
    )

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if self.scheduler and (self.processes or self.workers):
            raise ValueError("A scheduler brings its own workers. Give either scheduler, or workers and processes.")
        return self
