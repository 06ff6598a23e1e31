"""A URL's user, password and query open the file, and reach nothing that everyk writes or says."""

import base64
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import everyk
from studies_in_small import table

QUERY = "v=2&password=hush"
FILES = {
    "/x.csv": table(40).drop(columns="class").to_csv(index=False),
    "/y.csv": table(40)[["a", "class"]].to_csv(index=False),
    "/bad.csv": "a,class\n",
}


class Guarded(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'hush-me:hush').decode()}"
        content = FILES.get(path, "").encode()
        self.send_response(403 if not known or query != QUERY else 200 if content else 404)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if self.command == "GET":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(content)}"))
            self.wfile.write(content[first : last + 1])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield lambda name: f"http://hush-me:hush@127.0.0.1:{server.server_port}/{name}?{QUERY}"
        server.shutdown()


def test_no_store_report_or_note_holds_them(url, command):
    x, y = url("x.csv"), url("y.csv")
    printed = [
        *command("inspect", x, "--labels", y),
        *command("sweep", x, "--labels", y, "--test", x, "--test-labels", y, "--k=1", "--copies=vote", "--out=s.zarr"),
        *command("predict", x, x, "--from", "s.zarr", "--labels", y),
        *command("report", "s.zarr"),
        command("predict", x, x, "--from", "s.zarr", code=2).err,
    ]
    assert "Give --labels" in printed[-1]
    assert re.search(r"Unused columns of http://SECRET@127.0.0.1:\d+/y.csv\?SECRET:", Path("s.html").read_text("utf-8"))
    assert "hush" not in "".join(printed)
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "said"), [("none.csv", "no file"), ("bad.csv", "empty"), ("x.csv?a b=hush", "403"), ("x.zarr", "x.zarr")]
)
def test_no_error_holds_them(name, said, url):
    with pytest.raises(everyk.EverykError, match=said) as refusal:
        everyk.load(url(name))
    assert "hush" not in "".join(traceback.format_exception(refusal.value))


def test_no_message_on_a_store_or_a_job_holds_them(url, command):
    Path("job.toml").write_text(f'[[study]]\ndata = ["uci:iris"]\npublished = "{url("p.csv")}"')
    store, sweep = "memory://hush-me:hush@host/s.zarr", ["sweep", "uci:iris", "--k", 1, "--out"]
    printed = [
        *command("run", "job.toml", code=2),
        *command("run", url("job.toml"), code=2),
        *command("verify", url("s.zarr"), code=2),
        *command(*sweep, url("s.zarr"), code=2),
        *command(*sweep, store),
        *command(*sweep, store),
        *command("verify", store),
    ]
    assert "memory://SECRET@host/s.zarr: intact" in printed[-2]
    assert "hush" not in "".join(printed) + everyk.open_store(store).encoding["source"]
