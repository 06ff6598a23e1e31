"""The command says "Interrupted" when it was, and says nothing else then."""

import os
import signal
import subprocess
import sys

import pytest

from everyk.api import jobs
from studies_in_small import table

pytestmark = pytest.mark.integration


def test_a_cut_file_is_no_interrupt(command, monkeypatch):
    def cut(*arguments):
        raise EOFError("No data left in file")

    monkeypatch.setattr(jobs, "execute_distinct", cut)
    monkeypatch.setattr(os, "_exit", lambda code: None)
    said = command("sweep", "uci:iris", code=2).err
    assert "ended too soon (No data left in file)" in said
    assert "Interrupted" not in said


def test_ctrl_c_on_local_processes_prints_one_line_and_leaves_no_process(tmp_path):
    table(1000).to_csv(tmp_path / "data.csv", index=False)
    words = ["sweep", "data.csv", "--k", "1-3", "--processes", "--workers", "1", "--block", "5", "--out", "s.zarr"]
    program = "import everyk.cli as cli; cli.output.QUIET_SECONDS = 0.1; cli.main()"
    driver = subprocess.Popen(
        [sys.executable, "-c", program, *words],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert any("parts done" in line and line[0] in "123456789" for line in driver.stderr)
    os.killpg(driver.pid, signal.SIGINT)  # As a terminal does: to the workers too.
    said = [line for line in driver.stderr if line.strip() and "parts done" not in line]  # Until all have ended.
    assert driver.wait() == 130
    assert said == ["everyk: Interrupted. A run with a store carries on when you repeat the command.\n"]
