"""The default budget follows the limit of a container or a batch job, in the driver and in the workers."""

import os
import resource

import psutil
import pytest

from everyk.execution import memory, schedulers
from everyk.options.running import Running

MIB = 1 << 20
TREES = {
    "0::/": {"memory.max": 800 * MIB},
    "0::/slurm/job_7/step_0/task_0": {
        "slurm/memory.max": 900 * MIB,
        "slurm/job_7/memory.max": 800 * MIB,
        "slurm/job_7/step_0/task_0/memory.max": "max",
        "slurm/job_8/memory.max": MIB,
    },
    "0::/user.slice/a:b.scope": {"user.slice/memory.high": 800 * MIB, "user.slice/a:b.scope/memory.low": MIB},
    "5:cpu:/other\n4:blkio,memory:/slurm/job_7/step_0\n0::/": {
        "memory/other/memory.limit_in_bytes": MIB,
        "memory/slurm/job_7/memory.limit_in_bytes": 800 * MIB,
        "memory/slurm/job_7/step_0/memory.limit_in_bytes": 2**63 - 4096,
    },
    "4:memory:/docker/mounted_as_the_root": {"memory/memory.limit_in_bytes": 800 * MIB},
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(schedulers, "memory_limit", memory.memory_limit.__wrapped__)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.mark.parametrize("own", TREES)
def test_the_lowest_limit_above_the_process_counts(own, machine):
    for name, content in {"own": own, **TREES[own]}.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(f"{content}\n")
    assert schedulers.local_workers(Running(workers=2)) == (2, 200 * MIB)


@pytest.mark.parametrize(
    ("variables", "limit"),
    [
        ({"MEM_PER_NODE": "800"}, 800 * MIB),
        ({"MEM_PER_CPU": "200", "CPUS_ON_NODE": "4"}, 800 * MIB),
        ({"MEM_PER_NODE": "0"}, psutil.virtual_memory().total),
    ],
)
def test_slurms_variables_count(variables, limit, machine, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert schedulers.memory_limit() == limit


def test_a_limit_on_addresses_counts_less_those_that_are_only_reserved(machine, monkeypatch):
    used = psutil.Process().memory_info()
    limits = {resource.RLIMIT_AS: (used.vms + 100 * MIB, resource.RLIM_INFINITY)}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: limits.get(kind, (resource.RLIM_INFINITY,) * 2))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda process: used)
    assert schedulers.memory_limit() == used.rss + 100 * MIB


def test_local_processes_leave_room_for_their_libraries(monkeypatch):
    monkeypatch.setattr(schedulers, "memory_limit", lambda: 4_000_000_000)
    assert schedulers.local_workers(Running(workers=8)) == (8, 250_000_000)
    assert schedulers.local_workers(Running(workers=8, processes=True)) == (8, 106_250_000)
