"""Bytes on the links, the scheduler's time, and each worker's share and memory: python benchmarks/network.py [PART].

It runs on the hosts of `make test-cluster`, and needs what that needs. The parts are `sweep`, `scheduler`, `tune` and
`value`. All hosts share one machine's cores, so it reports CPU time and bytes, and no time on the clock.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import projection
import race
from race import gaussians, machine, resident

import everyk
from everyk.execution.cluster import connect
from everyk.execution.steps import Graph
from everyk.options.running import Running
from everyk.search.budget import Budget

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cluster.hosts import BUCKET, SCHEDULER, WORKERS, Hosts, start_hosts

for module in (projection, race):  # The hosts do not have this folder.
    cloudpickle.register_pickle_by_value(module)


class Usage(NamedTuple):
    """What a run took, by host."""

    seconds: dict[str, float]
    growth: dict[str, int]
    """The peak resident bytes, less those before the run."""
    sent: dict[str, int]
    received: dict[str, int]


def measure(hosts: Hosts, work: Callable[[], Any]) -> tuple[Usage, Any]:
    """Call `work` on the driver, and return what that took, and its result."""

    def start() -> tuple[float, int]:
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        return time.process_time(), resident("VmRSS")

    def stop() -> tuple[float, int]:
        return time.process_time(), resident("VmHWM")

    def everywhere(function: Callable[[], Any]) -> dict[str, Any]:
        return hosts.on_workers(function) | {"scheduler": hosts.on_scheduler(function), "driver": hosts.call(function)}

    def increase(old: dict[str, Any], new: dict[str, Any]) -> list[dict[str, Any]]:
        return [{host: new[host][at] - old[host][at] for host in old} for at in (0, 1)]

    before, traffic = everywhere(start), hosts.traffic()
    result = hosts.call(work)
    on_links = increase(traffic, hosts.traffic())
    return Usage(*increase(before, everywhere(stop)), *on_links), result


def run_study(hosts: Hosts, study: Callable[..., Any], data: tuple[Any, ...], memory: str, **options: Any) -> None:
    """Measure a study on workers that are warm, and print a line of the table."""

    def run(*data: Any, **more: Any) -> Any:
        return study(*data, **options | more, copies="vote", memory=memory, scheduler=SCHEDULER)

    study(*data, **options, copies="vote", memory=memory, workers=1)  # The hosts cannot write to the kernel cache.
    few = {"test": tuple(part[:60] for part in options["test"])} if "test" in options else {}
    hosts.call(run, *(part[:300] for part in data), **few, block=20 if few else 100, scratch=f"{BUCKET}/scratch")
    need = hosts.call(run, *data, dry_run=True)
    used, _ = measure(hosts, lambda: run(*data, out=f"{BUCKET}/{study.__name__}.zarr").close())
    seconds = np.array([used.seconds[host] for host in WORKERS])
    megabytes = [
        data[0].nbytes,
        used.sent["driver"],
        sum(used.received[host] for host in WORKERS),
        sum(used.sent[host] for host in WORKERS),
        used.sent["scheduler"] + used.received["scheduler"],
        need.process_memory.item(),
        max(used.growth[host] for host in WORKERS),
    ]
    cells = [
        f"{study.__name__}, {len(data[0]):,} x {data[0].shape[1]}, {memory}",
        f"{need.tasks.item()}",
        *(f"{size / 1e6:.1f}" for size in megabytes),
        " / ".join(f"{share:.0%}" for share in seconds / seconds.sum()),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def sweep(hosts: Hosts) -> str:
    """Leave-one-out on more rows than a worker can keep, under the plan that 100 million rows get."""
    block = 2730  # These rows fill a chunk of the staged input, which is read whole.
    rows = 6 * block
    run_study(hosts, everyk.sweep, gaussians(rows, projection.COLUMNS), "100MB", metric="cosine", block=block)
    steps, _ = projection.planned(rows, None, Budget(len(WORKERS), 100_000_000, 1, block))
    read, saved = projection.input_bytes(steps, rows, block), projection.saved_bytes(steps)
    return f"By its plan, the sweep reads {read / 1e6:.0f} MB of input, and saves {saved / 1e6:.0f} MB of steps."


def scheduler(hosts: Hosts) -> str:
    """The graph of a sweep of five million rows, with its real tasks, which are sent but return at once."""

    class Nowhere:
        def has(self, key: str) -> bool:
            return False

        def load(self, key: str) -> None: ...
        def save(self, key: str, arrays: Any) -> None: ...
        def write(self, chunks: Any) -> None: ...

    def skip(function: Any, names: list[str], *results: Any) -> dict[str, None]:
        return dict.fromkeys(names)

    def run() -> int:
        steps, graph = projection.planned(5_000_000, None, projection.BUDGET)[0], Graph({}, [])
        for key, step in steps.items():
            steps[key] = replace(step, function=partial(skip, step.function, [name for name, _ in step.writes]))
        graph.add("graph", steps, Nowhere())
        with connect(Running(scheduler=SCHEDULER), None) as cluster:
            cluster.compute(graph, ["graph"], lambda done, total: None)
        return len(graph.tasks)

    hosts.call(lambda: len(projection.planned(10_000, None, projection.BUDGET)))
    used, tasks = measure(hosts, run)
    seconds, growth, sent, received = (
        {host: amount / tasks / 1000 for host, amount in by_host.items()} for by_host in used
    )
    return (
        f"Each of {tasks:,} tasks takes {1e6 * seconds['scheduler']:.2f} ms and {growth['scheduler']:.0f} kB on "
        f"the scheduler, {1e6 * seconds['driver']:.2f} ms and {growth['driver']:.0f} kB on the driver, and "
        f"{sent['scheduler'] + received['scheduler']:.0f} kB on the scheduler's link."
    )


def tune(hosts: Hosts) -> None:
    run_study(hosts, everyk.tune, gaussians(5000, 16), "100MB", folds=3, peers="linear")


def value(hosts: Hosts) -> None:
    run_study(hosts, everyk.value, gaussians(200_000, 32), "100MB", test=gaussians(600, 32, seed=1))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sweep, scheduler, tune, value)}
    print(
        f"{machine()}. Sizes are in MB.\n\n| study and budget | tasks | input | driver sent | workers received | "
        "workers sent | scheduler's link | projected memory | a worker's growth | "
        "workers' CPU time |\n" + "| --- " * 10 + "|"
    )
    with start_hosts() as started:
        notes = [parts[name](started) for name in sys.argv[1:] or parts]
    print("", *filter(None, notes), sep="\n")
