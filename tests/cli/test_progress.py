import threading

from everyk.cli import output


def test_a_log_hears_of_a_few_long_parts_by_the_clock(monkeypatch):
    lines, heard = [], threading.Semaphore(0)
    monkeypatch.setattr(output, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(output, "note", lambda line: (lines.append(line), heard.release()))
    with output.progress_bar() as progress:
        assert heard.acquire(timeout=60) and lines[0].startswith("Working, with no parts done after ")
        progress(1, 8)
        while not lines[-1].startswith("1 of 8 parts done after "):
            assert heard.acquire(timeout=60) and len(lines) < 20
