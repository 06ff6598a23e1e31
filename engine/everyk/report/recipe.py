"""The command that makes a result again."""

import json
import shlex
from typing import Any

from everyk.errors import shown
from everyk.options.base import listed
from everyk.options.studies import STUDIES
from everyk.tables.advice import k_text
from everyk.tables.runs import Run


def command(run: Run) -> str:
    """A line for a POSIX shell; or a Python call, where the input was in memory or no flag can carry a value."""
    options = _options(run)
    data = options.pop("data", None)
    arrays = {
        name: written
        for name, written, used in (
            ("test", "(X_test, y_test)", run.evaluation == "test"),
            ("group", "groups", run.has("group")),
            ("id", "ids", run.has("id")),
        )
        if used and name not in options
    }
    if data and not arrays and all(map(_typable, [data, *options.values()])):
        flags = [word for name, value in options.items() for word in _flag(name, value)]
        return shlex.join(["everyk", run.kind, f"./{data}" if data.startswith("-") else data, *flags])
    given = repr(data) if data else "X" if {"target", "labels"} & options.keys() else "X, y"
    keywords = {name: repr(value) for name, value in options.items()} | arrays
    return f"everyk.{run.kind.replace('-', '_')}({', '.join([given, *(f'{n}={v}' for n, v in keywords.items())])})"


def settings(run: Run) -> dict[str, str]:
    """Every setting that has a value, defaults included, with the input's hash and the libraries' versions."""
    versions = json.loads(run.result.attrs["versions"])
    return {name: _text(value) for name, value in _settings(run).items()} | {
        "input hash": run.result.attrs["input_hash"],
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def _settings(run: Run) -> dict[str, Any]:
    given = {name: value for name, value in run.settings.items() if value is not None}
    return given if run.kind == "bag" else given | {"k": k_text(given["k"])}


def _options(run: Run) -> dict[str, Any]:
    """The input, and the settings that are not the defaults."""
    source = json.loads(run.result.attrs["source"])
    for name, value in source.items():
        if isinstance(value, str):
            source[name] = shown(value)  # A store of everyk 1.0.0 holds URLs whole.
    if source.get("data") not in (f"uci:{run.dataset}", f"synthetic:{run.dataset}"):
        source["name"] = run.dataset
    if source.get("sep") == "\t":
        source["sep"] = "tab"
    defaults = STUDIES[run.kind].parse({}).model_dump(mode="json")
    return dict(source) | {name: value for name, value in _settings(run).items() if value != defaults.get(name)}


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _typable(value: Any) -> bool:
    text = _text(value)
    return text.isprintable() and (not isinstance(value, list) or listed(text) == [str(item) for item in value])


def _flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}", _text(value)]
