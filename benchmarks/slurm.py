"""Runs the SLURM recipe of docs/scale-out.md through a real SLURM, and cancels a job while its worker is busy.

Fails unless a new job takes the place of that one, and the store equals a run on threads. It needs root, Debian's
slurm-wlm and iproute2, and dask-jobqueue. SLURM gets its own settings in a temporary folder, and runs in namespaces
that have no network but loopback and whose processes all end with this script.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr

import everyk

PAGE = Path(__file__).resolve().parents[1] / "docs" / "scale-out.md"
ROWS, COLUMNS = 200_000, 32
SETTINGS = """\
ClusterName=everyk
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def until(ready: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 300
    while not ready():
        if time.monotonic() > deadline:
            logs = "\n".join(f"== {log} ==\n{log.read_text()[-1500:]}" for log in Path().glob("*.log"))
            sys.exit(f"{logs}\nGave up waiting for {what}.")
        time.sleep(0.2)


def start(*command: str) -> None:
    with Path(f"{command[0]}.log").open("w") as log:
        subprocess.Popen(command, stdout=log, stderr=log)


def start_slurm(folder: Path) -> None:
    output("ip", "link", "set", "lo", "up")
    # SLURM resolves addresses with AI_ADDRCONFIG, for which 127.0.0.1 alone does not count as having IPv4.
    output("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    (folder / "slurm.conf").write_text(SETTINGS.format(host=socket.gethostname().partition(".")[0], folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    output("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
    start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    until((folder / "munge.socket").exists, "munge")
    start("slurmctld", "-D")
    start("slurmd", "-D")
    until(lambda: subprocess.run(["sinfo", "-ho%T"], capture_output=True).stdout == b"idle\n", "an idle node")


def jobs(states: str) -> list[int]:
    return sorted(map(int, output("squeue", "--noheader", "--format=%i", f"--states={states}").split()))


def blocks_done() -> int:
    return len(list(Path().glob("probe.zarr/correct/c/*")))


def run_recipe() -> None:
    recipe = re.search(r"^```text\n(import everyk\n[^`]*SLURMCluster[^`]*)```", PAGE.read_text(), re.MULTILINE)
    assert recipe, f"{PAGE} has no SLURM recipe."
    assert not jobs("all")
    driver = subprocess.Popen([sys.executable, "-c", recipe[1]])
    until(lambda: driver.poll() is not None or (blocks_done() >= 4 and len(jobs("running")) >= 2), "two busy jobs")
    assert driver.poll() is None, "The run ended before a job could be cancelled."
    before, done = jobs("all"), blocks_done()
    output("scancel", str(cancelled := jobs("running")[0]))
    print(f"Cancelled job {cancelled} of {before} with {done} blocks done.", flush=True)
    assert driver.wait() == 0, "The recipe failed."
    until(lambda: not jobs("pending,running,completing"), "the jobs to end")
    print(f"All {blocks_done()} blocks are done. The jobs:\n{output('squeue', '--states=all', '--format=%i %T %M')}")
    assert blocks_done() > done + 2, "The job was cancelled too late to matter."
    assert any("Registered to" in Path(f"slurm-{job}.out").read_text() for job in jobs("all") if job not in before), (
        "No new job joined."
    )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="everyk-slurm-") as folder:
        os.chdir(folder)
        start_slurm(Path(folder))
        print(output("sinfo", "--version"), flush=True)
        rng = np.random.default_rng(0)
        np.save("labels.npy", labels := rng.integers(5, size=ROWS))
        rows = rng.normal(size=(5, COLUMNS))[labels] + 2 * rng.normal(size=(ROWS, COLUMNS))
        np.save("embeddings.npy", rows.astype(np.float32))
        run_recipe()
        assert not everyk.verify("probe.zarr")
        on_threads = everyk.sweep("embeddings.npy", labels="labels.npy")
        xr.testing.assert_equal(everyk.open_store("probe.zarr").load(), on_threads)
        print("The store is sound, and equals a run on threads.")


if __name__ == "__main__":
    if sys.argv[1:] != ["--inside"]:
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*apart, sys.executable, __file__, "--inside"])
    main()
