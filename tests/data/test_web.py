"""Inputs from web servers on the loopback interface: with and without ranges, failing, and behind a proxy."""

import gc
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import zarr

from data.reading_checks import read, refusal
from everyk import remote
from everyk.data import limits
from everyk.errors import EverykError

X = np.random.default_rng(0).integers(50, size=(5000, 3)) / 4
Y = np.arange(len(X)) % 2
NAMES = ["x.npy", "x.npz", "x.parquet", "x.csv", "x.txt", "x.csv.gz", "x.csv.zip", "x.zarr", "parts"]


class Handler(SimpleHTTPRequestHandler):
    """Python's own server, which may be told to send ranges and to fail. It takes requests to a proxy too."""

    def send_head(self):
        server = self.server
        server.asked.append(self.path)
        self.path = urlsplit(self.path).path
        file = Path(self.translate_path(self.path))
        request = (self.command, self.path, self.headers["Range"])
        fault = server.fault if request not in server.failed else None
        server.failed.add(request)
        if isinstance(fault, int):
            return self.send_error(fault)
        if not file.is_file():
            return super().send_head()
        content = file.read_bytes()
        if wanted := server.has_ranges and self.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            content = content[int(first) : int(last) + 1] if first else content[-int(last) :]
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", len(content))
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("ETag", file.stat().st_mtime_ns)
        self.end_headers()
        return BytesIO(content[: len(content) // 2] if fault == "cut" else content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("web"), pd.DataFrame(X, columns=list("abc"))
    np.save(folder / "x.npy", X)
    np.save(folder / "y.npy", Y)
    np.savez(folder / "x.npz", X=X)
    zarr.create_array(folder / "x.zarr", data=X, chunks=(2000, 3))
    zarr.create_array(folder / "shards.zarr", data=X, chunks=(500, 3), shards=(2000, 3))
    for name in NAMES[3:7]:
        frame.to_csv(folder / name, index=False)
    (folder / "parts").mkdir()
    for name, rows in {"x.parquet": frame, "parts/0.parquet": frame[:30], "parts/1.parquet": frame[30:]}.items():
        rows.to_parquet(folder / name, index=False)
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "FIRST_WAIT", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.url, server.asked, server.failed = f"http://127.0.0.1:{server.server_port}", [], set()
        server.has_ranges, server.fault, server.handle_error = False, None, lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


def check(url, name):
    examples = read(f"{url}/{name}", labels=f"{url}/y.npy")
    np.testing.assert_array_equal(examples.values[15:4500], X[15:4500])
    np.testing.assert_array_equal(examples.label, Y)


@pytest.mark.parametrize("has_ranges", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_every_format_is_read_though_each_request_fails_once(name, has_ranges, server, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 30_000)  # So text is read in several pieces.
    server.has_ranges, server.fault = has_ranges, 503
    check(server.url, name)


def test_shards_need_ranges(server):
    assert "cannot send parts" in refusal(f"{server.url}/shards.zarr", Y)
    server.has_ranges = True
    check(server.url, "shards.zarr")


@pytest.mark.parametrize("has_ranges", [False, True])
def test_a_broken_transfer_is_repeated(has_ranges, server):
    server.has_ranges, server.fault = has_ranges, "cut"
    check(server.url, "x.parquet")


def test_a_refusal_is_not_repeated_and_a_lasting_fault_ends(server, monkeypatch):
    server.fault = 403
    assert "403" in refusal(f"{server.url}/x.csv")
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
    monkeypatch.setattr(Handler, "send_head", lambda self: self.send_error(502))
    assert "502" in refusal(f"{server.url}/x.csv")


@pytest.mark.parametrize("has_ranges", [False, True])
def test_a_file_is_downloaded_only_without_ranges_and_only_for_as_long_as_it_is_used(
    has_ranges, server, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    server.has_ranges = has_ranges
    examples = read(f"{server.url}/x.npy", Y)
    assert len([*tmp_path.iterdir()]) == (not has_ranges)
    del examples
    gc.collect()
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("name", ["x.csv", "x.zarr"])
def test_a_proxy_is_used(name, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    check(server.url, name)
    assert not any(path.startswith("http:") for path in server.asked)
    server.asked.clear()
    monkeypatch.setenv("no_proxy", "localhost")
    check(server.url, name)
    assert all(path.startswith("http:") for path in server.asked)


def test_a_file_that_changes_on_the_server_is_refused(server, folder):
    server.has_ranges = True
    np.save(folder / "changing.npy", X)
    examples = read(f"{server.url}/changing.npy", Y)
    np.save(folder / "changing.npy", X[::-1])
    with pytest.raises(EverykError, match="changed while it was being read"):
        examples.values[:]
