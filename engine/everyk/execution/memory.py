"""How much memory a process may take, on a machine, in a container or in a batch job.

Dask's own `memory_limit` reads only the root of `/sys/fs/cgroup`, and so misses the group of a job or a systemd unit.
"""

import os
import socket
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from everyk.options.running import MIN_MEMORY

LIBRARY_BYTES = 350_000_000
"""The memory that a process takes before it holds any array."""
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def memory_limit() -> int:
    """Return the lowest of this process's limits."""
    return min(memory_limits().values())


def memory_limits() -> dict[str, int]:
    """Return every limit on this process, each under a name that is the same for all processes that share it."""
    limits = [("machine", psutil.virtual_memory().total), *_cgroup_limits(), *_slurm_limits(), *_resource_limits()]
    return {f"{socket.gethostname()} {name}": limit for name, limit in limits}


def smallest_share(processes: Collection[dict[str, int]]) -> int:
    """Return what each process may take, given the `memory_limits` of all, if they divide each limit evenly."""
    sharing = Counter(name for limits in processes for name in limits)
    return min((limit // sharing[name] for limits in processes for name, limit in limits.items()), default=sys.maxsize)


def worker_memory(limit: int) -> int:
    """Return the bytes for arrays on a Dask worker with this memory limit. Dask pauses a worker at 80% of it."""
    return max(int(0.75 * limit) - LIBRARY_BYTES, MIN_MEMORY)


def _cgroup_limits() -> Iterator[tuple[str, int]]:
    """Yield the limits of this process's control group and of all groups above it."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all controllers.
            root, names = CGROUPS, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, names = CGROUPS / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for file in (root / folder / name for folder in (group, *group.parents) for name in names):
            with suppress(OSError, ValueError):  # A container sees only part of the tree, and "max" is no limit.
                yield str(file), int(file.read_text())


def _slurm_limits() -> Iterator[tuple[str, int]]:
    """Yield a SLURM job's memory on this node. Some sites enforce it by polling, without control groups."""
    words = (os.environ.get(f"SLURM_{name}", "") for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"))
    per_node, per_cpu, cpus = (int(word) if word.isdecimal() else 0 for word in words)
    if mebibytes := per_node or per_cpu * cpus:
        yield f"job {os.environ.get('SLURM_JOB_ID')}", mebibytes << 20


def _resource_limits() -> Iterator[tuple[str, int]]:
    """Yield the limits of `ulimit -m`, `-d` and `-v`, which Grid Engine, PBS and LSF can set for a job."""
    if sys.platform != "win32":
        import resource

        used = psutil.Process().memory_info()
        # Libraries and threads reserve addresses that they never fill, and those count towards two of the limits.
        reserved = {
            resource.RLIMIT_RSS: 0,
            resource.RLIMIT_DATA: getattr(used, "data", 0) - used.rss,
            resource.RLIMIT_AS: used.vms - used.rss,
        }
        for kind, unused in reserved.items():
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield f"process {os.getpid()} limit {kind}", limit - max(unused, 0)
