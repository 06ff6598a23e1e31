"""Several hosts on one machine: a scheduler, three workers, a driver and an S3 mock, joined by links with delay.

Each host has a network namespace and a root folder of its own, and sees only the installation and the kernel cache,
both read-only. The bridge lies in a namespace too, and no host has a route beyond it. All namespaces hang on processes
that end with this one, so even a killed run leaves nothing behind.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

import everyk
from everyk.simd.compiling import CACHE_FOLDER

PROGRAMS = {
    "ip": "iproute2",
    "nft": "nftables",
    "vde_switch": "vde-switch",
    "wirefilter": "vde-wirefilter",
    "bwrap": "bubblewrap",
}
"""The programs that it needs, with their Debian packages."""
WORKERS = ("worker1", "worker2", "worker3")
ADDRESS = {name: f"10.77.0.{at}" for at, name in enumerate(("scheduler", "driver", "s3", *WORKERS), 1)}
SCHEDULER, BUCKET = f"tcp://{ADDRESS['scheduler']}:8786", "s3://results"
DELAY = "2+1"
"""Milliseconds and jitter, on each host's link and in each direction. A round trip crosses four such."""
PATIENCE = 400
"""The most seconds that anything is waited for."""
TESTS, KERNELS = Path(__file__).parents[1], CACHE_FOLDER.parents[1]
IMPORTED = [str(Path(everyk.__file__).parents[1]), *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/alternatives", "/etc/passwd")
ENVIRONMENT = {
    "PATH": os.defpath,
    "HOME": "/home/private",
    "PYTHONPATH": ":".join([*IMPORTED, str(TESTS)]),
    "NUMBA_CACHE_DIR": str(KERNELS),
    "AWS_ENDPOINT_URL": f"http://{ADDRESS['s3']}:5000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
} | {name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS_", "PYTHONPYCACHEPREFIX"))}
CUT = """table inet cut {
    chain arriving { type filter hook input priority 0; iifname eth0 drop; }
    chain leaving { type filter hook postrouting priority 0; oifname eth0 drop; }
}"""
DRIVER = """
import os, pickle, sys, traceback
answers = os.fdopen(os.dup(1), "wb", buffering=0)
os.dup2(2, 1)
while sys.stdin.buffer.peek():
    try:
        answer = True, pickle.loads(pickle.load(sys.stdin.buffer))()
    except Exception:
        answer = False, traceback.format_exc()
    answers.write(pickle.dumps(answer))
"""
"""The driver's program. It calls each function that it is sent, and sends back the result or the traceback."""


class DriverError(Exception):
    """A function failed on the driver. The text is its traceback."""


def missing_requirements() -> str:
    """Return what this machine lacks for the hosts, or an empty string."""
    if sys.platform == "linux" and os.geteuid() == 0 and all(map(shutil.which, PROGRAMS)):
        return ""
    return f"Test hosts need Linux, root, and these Debian packages: apt-get install {' '.join(PROGRAMS.values())}"


def until(ready: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not ready():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)


@contextmanager
def start_hosts(memory_limit: str = "2GB") -> Iterator["Hosts"]:
    """Yield the hosts, once all workers have joined and the bucket exists. Each worker has one thread."""
    if fault := missing_requirements():
        raise SystemExit(fault)
    with ExitStack() as stack:
        yield Hosts(stack, memory_limit)


class Hosts:
    def __init__(self, stack: ExitStack, memory_limit: str) -> None:
        self.stack, self.memory_limit = stack, memory_limit
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="everyk-hosts-")))
        self.calls = stack.enter_context(ThreadPoolExecutor(1))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._start_bridge()
        for host in ADDRESS:
            self._add_link(host)
        (self.folder / "hosts").write_text("".join(f"{ip} {host}\n" for host, ip in ADDRESS.items()))
        (self.folder / "nsswitch.conf").write_text("passwd: files\nhosts: files\n")
        self._start_python("s3", "-m", "moto.server", "--host", ADDRESS["s3"], "--port", "5000")
        self._start_dask("scheduler", "scheduler", "--port", "8786")
        self._start_python("driver", "-c", DRIVER, stdout=subprocess.PIPE)
        self.restart_workers()
        until(lambda: "Running on" in self.log("s3"), "the S3 mock")
        self.call(_make_bucket)

    def submit(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Future[Any]:
        """Start to call a function on the driver."""

        def call() -> Any:
            driver = self.processes["driver"]
            pickle.dump(cloudpickle.dumps(partial(function, *arguments, **named)), driver.stdin)
            driver.stdin.flush()
            succeeded, answer = pickle.load(driver.stdout)
            if not succeeded:
                raise DriverError(answer)
            return answer

        return self.calls.submit(call)

    def call(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Call a function on the driver, and return its result."""
        return self.submit(function, *arguments, **named).result(PATIENCE)

    def on_workers(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Call a function on each worker that the scheduler knows, and return the results by host."""
        host_at = {f"tcp://{ADDRESS[host]}": host for host in WORKERS}
        results = self.call(_ask_client, "run", function)
        return {host_at[address.rpartition(":")[0]]: result for address, result in sorted(results.items())}

    def on_scheduler(self, function: Callable[..., Any]) -> Any:
        return self.call(_ask_client, "run_on_scheduler", function)

    def restart_workers(self) -> None:
        """Start each worker that is not running, with empty folders, and wait until all have joined."""
        for host in WORKERS:
            if host not in self.processes or self.processes[host].poll() is not None:
                options = "--nthreads", "1", "--no-nanny", "--memory-limit", self.memory_limit
                self._start_dask(host, "worker", SCHEDULER, *options, "--death-timeout", str(PATIENCE))
        until(lambda: all("Registered to" in self.log(host) for host in WORKERS), "the workers")

    def kill(self, host: str) -> None:
        self.processes[host].kill()
        self.processes[host].wait()

    @contextmanager
    def cut_off(self, host: str) -> Iterator[None]:
        """Drop every packet to and from a host, silently, as a broken link would."""
        self._run("ip", "netns", "exec", host, "nft", "-f", "-", input=CUT)
        try:
            yield
        finally:
            self._run("ip", "netns", "exec", host, "nft", "flush", "ruleset")

    def traffic(self) -> dict[str, tuple[int, int]]:
        """Return the bytes that each host has sent and received, with their headers."""
        links = {link["ifname"]: link["stats64"] for link in json.loads(self._run("ip", "-json", "-stats", "link"))}
        return {host: (links[f"a-{host}"]["tx"]["bytes"], links[f"a-{host}"]["rx"]["bytes"]) for host in ADDRESS}

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def _start_bridge(self) -> None:
        """Start the process that holds the bridge's namespace, and a private /run for the names of the others."""
        hold = "mount -t tmpfs tmpfs /run && echo ready && exec cat"
        holder = self._start("bridge", "unshare", "--net", "--mount", "sh", "-c", hold, stdout=subprocess.PIPE)
        assert holder.stdout.readline() == b"ready\n", f"Namespaces cannot be made here: {self.log('bridge')}"
        self.inside = "nsenter", f"--target={holder.pid}", "--net", "--mount"
        self._run("ip", "link", "add", "lan", "up", "type", "bridge")

    def _add_link(self, host: str) -> None:
        """Join a host to the bridge through two tap devices. wirefilter delays what passes between them."""
        on_bridge = f"""
            netns add {host}
            link add to-{host} up type bridge
            link add v-{host} up master to-{host} type veth peer eth0 netns {host}
            tuntap add a-{host} mode tap
            tuntap add b-{host} mode tap
            link set a-{host} up master to-{host}
            link set b-{host} up master lan
        """
        on_host = f"link set lo up\naddress add {ADDRESS[host]}/24 dev eth0\nlink set eth0 up\n"
        self._run("ip", "-batch", "-", input=on_bridge)
        self._run("ip", "-netns", host, "-batch", "-", input=on_host)
        socket = self.folder / f"hub-{host}"
        self._start(f"hub-{host}", *self.inside, "vde_switch", "--hub", "--tap", f"a-{host}", "--sock", socket)
        until((socket / "ctl").exists, f"the hub of {host}")
        self._start(f"wire-{host}", *self.inside, "wirefilter", "-v", f"{socket}:tap://b-{host}", "-d", DELAY)

    def _start_dask(self, host: str, *arguments: str) -> None:
        listening = "--host", ADDRESS[host], "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        self._start_python(host, "-m", "dask", *arguments, *listening)

    def _start_python(self, host: str, *arguments: str, **popen: Any) -> None:
        shared = [*SYSTEM, sys.base_prefix, sys.prefix, *IMPORTED, KERNELS, *filter(None, [sys.pycache_prefix])]
        words: list[Any] = ["--unshare-pid", "--die-with-parent", "--unshare-uts", "--hostname", host, "--clearenv"]
        words += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", "/home/private", "--dir", "/job"]
        for path in [*shared, *([TESTS] if host == "driver" else [])]:
            words += ["--ro-bind-try", path, path]
        for name in ("hosts", "nsswitch.conf"):
            words += ["--ro-bind", self.folder / name, f"/etc/{name}"]
        for name, value in ENVIRONMENT.items():
            words += ["--setenv", name, value]
        sandbox = *self.inside, "ip", "netns", "exec", host, "bwrap", *words, "--chdir", "/job"
        self._start(host, *sandbox, sys.executable, *arguments, **popen)

    def _start(self, name: str, *command: Any, **popen: Any) -> Any:
        """Start a process. Its input stays open, since the hubs and wires run until that ends."""
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, **{"stdin": subprocess.PIPE, "stdout": log, "stderr": log} | popen)
        self.processes[name] = self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def _run(self, *command: str, input: str = "") -> str:
        done = subprocess.run([*self.inside, *command], input=input, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, f"{' '.join(command)} failed: {done.stderr}"
        return done.stdout


def _make_bucket() -> None:
    import fsspec

    fsspec.filesystem("s3").mkdir(BUCKET)


def _ask_client(method: str, function: Callable[..., Any]) -> Any:
    from distributed import Client

    with Client(SCHEDULER, set_as_default=False) as client:
        return getattr(client, method)(function)
