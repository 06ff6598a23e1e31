"""A message names an option as its reader types it, and shows no secret of a URL."""

import ast
import pickle
import re
from pathlib import Path

import pandas as pd
import pytest

import everyk
from everyk import EverykError
from everyk.errors import as_flags, option, redact_url, with_flags, without_secrets

FRAME = pd.DataFrame({"a": [1.0, 2, 3, 4], "class": list("xyxy")})


@pytest.mark.parametrize(
    ("message", "flags", "keywords"),
    [
        (f"Give {option('skip_rows', 3)}.", "Give --skip-rows 3.", "Give skip_rows=3."),
        (f"Give {option('skip_rows', 0)}.", "Give --skip-rows 0.", "Give skip_rows=0."),
        (f"Give {option('sep', ';')}.", "Give --sep ';'.", "Give sep=';'."),
        (f"Give {option('sep', 'tab', bare=True)}.", "Give --sep tab.", "Give sep='tab'."),
        (f"Give {option('overwrite', True)}.", "Give --overwrite.", "Give overwrite=True."),
        (f"Give {option('from_')} or {option('id')}.", "Give --from or --id.", "Give `from_` or `id`."),
        (f"{option('test_labels')}: no such file.", "--test-labels: no such file.", "test_labels: no such file."),
        (f"Give {option('drop', 'a --id b')}.", "Give --drop 'a --id b'.", "Give drop='a --id b'."),
    ],
)
def test_an_option_is_a_flag_in_a_command_and_else_a_keyword(message, flags, keywords):
    error = EverykError(message)
    with as_flags():
        assert str(error) == flags
    assert (str(error), with_flags(message)) == (keywords, flags)


def test_an_error_lists_the_options_that_it_names_also_after_a_journey_from_a_worker():
    error = EverykError(f"Give {option('skip_rows', 1)}, {option('skip_rows', 2)} or {option('from_')}.")
    assert error.options == pickle.loads(pickle.dumps(error)).options == ("skip_rows", "from_")
    assert EverykError("The file is empty.").options == ()
    with pytest.raises(EverykError) as raised:
        everyk.sweep(FRAME, repeats=2)
    assert raised.value.options == ("repeats", "shots")


def test_python_reads_the_keyword_and_the_command_line_the_flag(command, capsys):
    with pytest.raises(EverykError, match=r"^target: .* has no column 'clas'") as raised:
        everyk.sweep("uci:iris", target="clas")
    assert "--" not in repr(raised.value) + str(pickle.loads(pickle.dumps(raised.value)))
    assert "--target: " in command("sweep", "uci:iris", "--target", "clas", code=2).err


def test_notes_name_the_keyword(caplog):
    caplog.set_level("INFO", "everyk")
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


def test_no_message_outside_the_commands_spells_a_flag():
    """Docstrings, a study's help and whole commands may, and so may the part of the report that writes commands."""
    package, spelled_out = Path(everyk.__file__).parent, []
    for path in package.rglob("*.py"):
        if path.parent.name == "cli" or path.name == "recipe.py":
            continue
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        exempt = {node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)}
        exempt |= {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "help"}
        exempt |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, ast.Constant | ast.JoinedStr) and node not in exempt:
                text = re.sub(r"`everyk [^`]*`|^f?'everyk [a-z-]+ [A-Z].*", "", ast.unparse(node))
                if re.search(r"""(?<![^\s('"])--[a-z]""", text):
                    spelled_out.append(f"{path.relative_to(package)}:{node.lineno}")
    assert spelled_out == []


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("https://token@host/a.csv#key", "https://SECRET@host/a.csv?SECRET"),
        ("https://host:8080/a@b.csv?t0ken", "https://host:8080/a@b.csv?SECRET"),
        ("ftp://me:p/a@ss@host/a.csv", "ftp://SECRET@host/a.csv"),
        ("https://me:pw@host?mail=a@b&sig=1", "https://SECRET@host?SECRET"),
        ("zip://a.csv::https://me:pw@host/a.zip?sig=1", "zip://a.csv::https://SECRET@host/a.zip?SECRET"),
        ("s3://bucket/a.csv?versionId=7", "s3://bucket/a.csv?SECRET"),
        ("s3://bucket/me@work/run?.zarr", None),
        ("http://[::1]:80/a@b.csv", None),
        ("data/me:a@b?c=d.csv", None),
    ],
)
def test_what_is_secret(given, safe):
    assert redact_url(given) == redact_url(redact_url(given)) == (safe or given)


def test_a_library_may_quote_a_part_of_the_url():
    said = without_secrets('Invalid bucket name "KEY:pass"', about="s3://KEY:pass/word@bucket/a.csv")
    assert said == 'Invalid bucket name "SECRET:SECRET"'
