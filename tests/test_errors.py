"""A message names an option as its reader types it."""

import ast
import pickle
import re
from pathlib import Path

import pandas as pd
import pytest

import everyk
from everyk import EverykError
from everyk.errors import spelled

FRAME = pd.DataFrame({"a": [1.0, 2, 3, 4], "class": list("xyxy")})


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Give --skip-rows 3, or --sep ';' or --sep tab.", "Give skip_rows=3, or sep=';' or sep='tab'."),
        (
            "Choose another --out, or replace it with --overwrite.",
            "Choose another `out`, or replace it with overwrite=True.",
        ),
        ("--test-labels: the batch's own (--id) isn't --from.", "test_labels: the batch's own (`id`) isn't `from_`."),
        ("Give --drop 'a --id b' or --drop \"it's --k 3\".", "Give drop='a --id b' or drop=\"it's --k 3\"."),
        ("See a--k, --k.csv and `everyk sweep DATA --out STORE`.", None),
    ],
)
def test_flags_become_keywords(written, read):
    assert spelled(written) == (read or written)


def test_python_reads_the_keyword_and_the_command_line_the_flag(command, capsys):
    with pytest.raises(EverykError, match=r"^target: .* has no column 'clas'") as raised:
        everyk.sweep("uci:iris", target="clas")
    assert "--" not in repr(raised.value) + str(pickle.loads(pickle.dumps(raised.value)))
    assert "--target: " in command("sweep", "uci:iris", "--target", "clas", code=2).err


def test_warnings_name_the_keyword(caplog):
    everyk.predict(FRAME, pd.DataFrame({"a": [1.5]}), k=2, vote_ties="abstain", scale="none")
    assert "vote_ties='first' decides every tied vote" in caplog.text


def test_users_own_text_stays(tmp_path):
    path = tmp_path / "it's --drop me.csv"
    FRAME.rename(columns={"a": "x --id y"}).to_csv(path, index=False)
    with pytest.raises(EverykError) as raised:
        everyk.sweep(path, group="--seed 3")
    assert str(raised.value) == f"group: {path} has no column '--seed 3'. Choose from: x --id y, class."
    with pytest.raises(EverykError, match="rows of run --k 9 may vote"):
        everyk.sweep(FRAME, k=9, name="run --k 9")
    (folder := tmp_path / "my --out folder").mkdir()
    (folder / "file").touch()
    with pytest.raises(EverykError, match=r"my --out folder exists .* Choose another `out`"):
        everyk.sweep(FRAME, k=1, out=folder)


def test_no_flag_in_the_source_is_missed():
    """A value after a flag, such as `--header yes`, must be one that `spelled` knows, or it would be left behind."""
    from everyk.options import choices

    values = {value for name, table in vars(choices).items() if name.isupper() for value in table}
    missed = []
    for path in Path(everyk.__file__).parent.rglob("*.py"):
        if path.parent.name not in ("cli", "report") and path.name != "errors.py":
            texts = [node.value for node in ast.walk(ast.parse(path.read_text("utf-8"))) if type(node) is ast.Constant]
            for text in (text for text in texts if isinstance(text, str) and re.search(r"--[a-z]", text)):
                read = spelled(re.sub(r"`[^`]*`", "", text))
                missed += re.findall(r"--[a-z].*", read) + [w for w in re.findall(r"` ([\w-]+)", read) if w in values]
    assert missed == []
