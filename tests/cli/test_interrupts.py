"""The command says "Interrupted" when it was, and says nothing else then."""

import os

from everyk.cluster import execution


def test_a_cut_file_is_no_interrupt(command, monkeypatch):
    def cut(*arguments):
        raise EOFError("No data left in file")

    monkeypatch.setattr(execution, "execute", cut)
    monkeypatch.setattr(os, "_exit", lambda code: None)
    said = command("sweep", "uci:iris", code=2).err
    assert "ended too soon (No data left in file)" in said
    assert "Interrupted" not in said
