"""The review page in Chromium, and what the option `show` puts on it."""

import base64
import io
import json
import os
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import everyk
from everyk.errors import EverykError
from everyk.studies.clean.review import page as review
from everyk.studies.clean.review.thumbnails import thumbnail

pytestmark = pytest.mark.integration

CLASSES = np.array(["=cat", 'dog, "big"', "<b>שור</b>"])
MARKUP = "</script><!--<script>document.title = 'run'</script><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}"
TEXTS = {3: MARKUP, 4: "שלום עולם\nsecond \u202eline", 5: "long " * 20_000}


def planted(seed=0):
    """Three classes far apart. Rows 3, 4 and 5 have wrong labels, and rows 20 and 21 are copies of row 11."""
    label = np.arange(150) % 3
    X = np.random.default_rng(seed).normal(size=(150, 4)) + 12 * np.eye(3, 4)[label]
    X[[20, 21]], label[[20, 21]] = X[11], label[11]
    label[3:6] = (label[3:6] + 1) % 3
    text = [TEXTS.get(row, f"text {row}") for row in range(150)]
    return pd.DataFrame(X, columns=list("abcd")).assign(kind=CLASSES[label], text=text)


def data_of(folder):
    text = Path(folder, "review.html").read_text("utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text, re.DOTALL)[1])


def decoded(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("EVERYK_REQUIRE_DATA") == "1" else pytest.skip)("Chromium is not on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def visit(browser):
    """Opens a folder's page in one tab, which must end without an error, a dialog or a request."""
    page, trouble = browser.new_page(), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda sent: sent.url.endswith("review.html") or trouble.append(sent.url))

    def open_page(folder):
        page.goto((folder / "review.html").as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    everyk.clean(planted(), show="text", out=(folder := tmp_path_factory.mktemp("review")))
    return folder


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename == "decisions.csv"
    return download.value.path().read_bytes()


def decisions_on(page):
    lines = pd.read_csv(io.BytesIO(downloaded(page)), keep_default_na=False, dtype={"new_label": str})
    return {line.row: (line.action, line.new_label) for line in lines.itertuples()}


def rows_on(page, selector=".suspect"):
    keys = page.locator(selector).evaluate_all("rows => rows.map(row => row.dataset.key)")
    return [int(key.split()[1]) for key in keys]


def test_keys_decide_and_undo_and_a_reload_keeps_the_decisions(visit, folder):
    page = visit(folder)
    proposed, (first, second, third, *_) = decisions_on(page), rows_on(page)
    assert {first, second, third} == {3, 4, 5}
    assert proposed[3] == ("relabel", "'=cat")
    for key in ("k", "k", "u", "D", "Control+k", "k", "ArrowUp", "r"):
        page.keyboard.press(key)
    page.reload()
    assert decisions_on(page) == proposed | {first: ("keep", ""), second: ("drop", "")}
    assert page.inner_text("#progress span").startswith("3 of")
    assert rows_on(page, ".current") == [11]
    page.keyboard.type("oDOG\n")
    assert decisions_on(page)[11] == ("relabel", CLASSES[1])
    page.keyboard.press("Shift+K")
    assert decisions_on(page).items() >= dict.fromkeys((11, 20, 21), ("keep", "")).items()


def test_the_download_is_applied_and_a_later_edit_of_it_overrules_the_browser(visit, folder, tmp_path):
    page = visit(out := shutil.copytree(folder, tmp_path / "out"))
    assert downloaded(page).decode("utf-8-sig") == (out / "decisions.csv").read_text("utf-8-sig")
    first, second, third, *_ = rows_on(page)
    page.keyboard.type("ddko=cat\n")
    (file := tmp_path / "decisions.csv").write_bytes(downloaded(page))
    lines = pd.read_csv(file, dtype=str, keep_default_na=False)
    lines.loc[lines["row"] == str(second), "action"] = "keep"
    lines.loc[len(lines)] = {"set": "train", "row": "149", "action": "drop"}
    lines.to_csv(file, index=False)
    everyk.clean(table := planted(), show="text", decisions=file, out=out)
    table.loc[11, "kind"] = "=cat"
    cleaned = pd.read_parquet(out / "train.parquet")
    assert cleaned["kind"].tolist() == table["kind"].drop([first, 20, 21, 149]).tolist()
    decided = decisions_on(visit(out))
    assert [decided[row][0] for row in (first, second, third, 11, 149)] == ["drop", "keep", "keep", "relabel", "drop"]


def test_filters_and_buttons_work_by_mouse(visit, folder):
    page = visit(folder)
    proposed = decisions_on(page)
    assert len(rows_on(page, "article:has([data-key='train 3'].suspect) .near")) == review.NEAREST
    page.select_option("#class", CLASSES[1])
    assert rows_on(page, "article:has(.fault.label) .suspect") == [3]
    page.click(".suspect[data-key='train 3'] [value=other]")
    page.click("#choices button:has-text('שור')")
    page.select_option("#class", "")
    page.click("#faults [value=duplicate]")
    assert rows_on(page, "article:first-child .suspect") == rows_on(page) == [11, 20, 21]
    page.click(".suspect[data-key='train 11'] [value=drop]")
    page.click("#rest [value=keep]")
    changed = {3: ("relabel", f"'{CLASSES[2]}"), 11: ("drop", ""), 20: ("keep", ""), 21: ("keep", "")}
    assert decisions_on(page) == proposed | changed
    page.check("#open")
    assert rows_on(page) == []
    page.click("footer [value=undo]")
    assert decisions_on(page) == proposed | changed | {20: ("drop", ""), 21: ("drop", "")}


def test_text_stays_text_on_a_wide_and_a_narrow_screen(visit, folder):
    page = visit(folder)
    shown = {row: page.text_content(f".suspect[data-key='train {row}'] .value") for row in TEXTS}
    assert shown[3] == MARKUP
    assert shown[4] == "שלום עולם\nsecond \\u202eline"
    assert shown[5] == f"{TEXTS[5][:4000]}… [96,000 more characters]"
    assert page.title() == "Review of data"
    assert page.locator("main :is(img, b, script)").count() == 0
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_numbers_are_typed_and_other_data_has_its_own_decisions(visit, folder, tmp_path):
    visit(folder).keyboard.type("ddddd")
    table = planted(1).drop(columns=["kind", "text"]).assign(price=lambda rows: rows["a"] + rows["b"])
    everyk.clean(table, out=tmp_path)
    page = visit(tmp_path)
    assert page.inner_text("#progress span").startswith("0 of")
    assert page.locator("article:first-child .names bdi").all_inner_texts() == ["", *"abcd"]
    (row,) = rows_on(page, ".current")
    page.keyboard.type("o1,5\n")
    assert page.is_visible("dialog")
    page.fill("#typed", "-1.5")
    page.keyboard.press("Enter")
    assert decisions_on(page)[row] == ("relabel", "-1.5")


def test_a_long_list_is_drawn_a_page_at_a_time_and_downloaded_whole(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "MOST_OF_A_FAULT", 100)
    result = everyk.clean(np.tile(planted()[list("abcd")].to_numpy()[30:], (2, 1)), out=tmp_path)
    page = visit(tmp_path)
    first = rows_on(page)
    page.keyboard.press("ArrowRight")
    assert len(first) == len({*rows_on(page)} - {*first}) == 30
    assert "first 100 suspects" in page.inner_text("header + .warning")
    assert page.locator("[value=other]:visible, #class:visible").count() == 0
    assert decisions_on(page).keys() == {*everyk.tables.faults(result)["row"]} >= {*range(240)}


def test_an_arrays_images_come_from_its_labels_and_faulty_ones_stop_nothing(command, visit, tmp_path):
    table, data = planted(), tmp_path / "data"
    (data / "images").mkdir(parents=True)
    for row in range(150):
        Image.new("L", (400, 200), row).save(data / f"images/{row}.png")
    (data / "images/4.png").unlink()
    (data / "images/5.png").write_text("not an image")
    with socket.create_server(("127.0.0.1", 0)) as server:
        paths = [f"images/{row}.png" for row in range(150)]
        paths[20] = f"http://127.0.0.1:{server.getsockname()[1]}/20.png"
        for name, rows in (("train", slice(None)), ("test", slice(30, 32))):
            np.save(data / f"{name}.npy", table[list("abcd")][rows].to_numpy())
            table[["kind"]].assign(file=paths, note="x")[rows].to_csv(data / f"{name}.csv", index=False)
        inputs = "data/train.npy --labels data/train.csv --test data/test.npy --test-labels data/test.csv"
        printed = command("clean", *inputs.split(), "--show", "note", "--show", "file", "--out", "out")
        page = visit(tmp_path / "out")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "3 cannot be shown" in printed.out + printed.err
    assert "looked for in data and in the working folder" in " ".join((printed.out + printed.err).split())
    assert "Unused" not in printed.out + printed.err
    said = [page.inner_text(f".suspect[data-key='train {row}'] .picture") for row in (4, 5, 20)]
    assert [text.partition(":")[0] for text in said] == ["No such file", "Not a readable image", "A URL is not fetched"]
    for key, grey in (("train 3", 3), ("test 1", 31)):
        image = page.locator(f".suspect[data-key='{key}'] img")
        assert image.evaluate("async image => (await image.decode(), image.naturalWidth)") == 176
        assert decoded(image.get_attribute("src")).getpixel((9, 9))[0] == pytest.approx(grey, abs=2)


def test_values_follow_their_rows_past_unlabelled_ones(tmp_path):
    table = planted().set_axis(range(1000, 850, -1))
    X, y, words = table[list("abcd")], table["kind"].mask(np.arange(150) < 2), [f"w{row}" for row in range(150)]
    images = np.arange(150, dtype=np.uint8).repeat(48).reshape(150, 3, 4, 4)
    show = {"word": pd.Series(words, table.index), "image": images}, pd.DataFrame({"word": ["p", "q"]})
    everyk.clean(X, y, test=(X[40:42], y[40:42]), show=show, out=tmp_path)
    rows = data_of(tmp_path)["rows"]
    assert rows.pop("test 0")["cells"][:2] == ["No image", "p"]
    del rows["test 1"]
    for key, row in rows.items():
        assert row["cells"][1] == f"w{(number := int(key.split()[1]))}"
        assert decoded(row["cells"][0]).getpixel((0, 0))[0] == pytest.approx(number, abs=2)
    everyk.clean(X, y, test=(X[40:42], y[40:42]), show=words, out=tmp_path)
    assert data_of(tmp_path)["rows"]["train 3"]["cells"] == ["w3", *map(str, X.iloc[3])]


def test_shown_columns_come_before_the_features(folder):
    data = data_of(folder)
    assert data["names"] == ["text", *"abcd"]
    assert "3 rows with identical features" in str(data["cards"])


def test_a_streamed_table_shows_its_first_columns_but_no_dropped_one_and_no_image_unasked(tmp_path, monkeypatch):
    for module in ("everyk.data.readers.parquet", "everyk.studies.clean.review.shown"):
        monkeypatch.setattr(f"{module}.BATCH_ROWS", 16)
    Image.new("L", (4, 4)).save(tmp_path / "private.png")
    table = planted().assign(file=["private.png", "other.png"] * 75)
    table.to_parquet(tmp_path / "rows.parquet")
    everyk.clean(tmp_path / "rows.parquet", target="kind", drop="text", out=tmp_path / "out")
    data = data_of(tmp_path / "out")
    assert data["names"] == [*"abcd", "file"]
    for key, row in data["rows"].items():
        assert row["cells"] == [*map(str, table[data["names"]].iloc[int(key.split()[1])])]


def test_rows_are_unlabelled_if_all_that_could_be_their_target_is_shown(tmp_path):
    planted()[["text"]].assign(source="web")[6:].to_csv(tmp_path / "texts.csv", index=False)
    X = planted()[list("abcd")].to_numpy()[6:]
    assert "label" not in everyk.clean(X, labels=tmp_path / "texts.csv", show="text,source", out=tmp_path / "out")
    assert data_of(tmp_path / "out")["rows"]["train 14"]["cells"] == ["text 20", "web"]
    assert "label" not in everyk.clean(pd.DataFrame({"text": planted()["text"][6:], "vector": list(X)}), show="text")


def test_showing_the_target_makes_no_other_column_the_target():
    result = everyk.clean(planted().rename(columns={"kind": "label"}), show=["label", "text", "d"])
    assert (result.attrs["target"], result.attrs["columns"]) == ("label", 3)


@pytest.mark.parametrize(
    ("show", "message"),
    [
        ("txet", "there is no column 'txet' in X. Did you mean 'text'"),
        (["a text"] * 149, "It has 149, but X has 150 rows"),
        ((["a"] * 150, ["b"]), "there is no test set"),
        (["a text"] * 150, "there is no review page"),
    ],
)
def test_what_cannot_be_shown_is_refused(show, message):
    with pytest.raises(EverykError, match=message):
        everyk.clean(planted().drop(columns="text").assign(text="x")[[*"abcd", "text", "kind"]], show=show)


def test_a_page_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "review.html").write_text("mine")
    with pytest.raises(EverykError, match="left alone"):
        everyk.clean("uci:iris", out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_thumbnails_are_upright_and_keep_sixteen_bits_and_transparency(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    Image.new("RGB", (400, 200)).save(tmp_path / "turned.jpg", exif=exif)
    assert decoded(thumbnail("turned.jpg", [tmp_path], 100)).size == (50, 100)
    Image.fromarray(np.array([[1000, 2000, 3000]], np.uint16).repeat(16, 0).repeat(16, 1)).save(tmp_path / "deep.png")
    assert decoded(thumbnail(tmp_path / "deep.png", [Path()], 100)).getpixel((24, 8))[0] == pytest.approx(127, abs=3)
    Image.new("LA", (4, 4)).save(clear := io.BytesIO(), "PNG")
    assert decoded(thumbnail({"bytes": clear.getvalue(), "path": None}, [], 100)).getpixel((0, 0))[3] == 0
