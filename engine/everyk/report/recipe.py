"""The command that makes a result again."""

import json
import shlex
from typing import Any

from everyk.errors import redact_url
from everyk.options import unique_list
from everyk.options.reading import relabel_text
from everyk.options.studies import StudyOptions, can_write_weights, weights_text
from everyk.registry import study_named
from everyk.schema import is_checked
from everyk.scoring.runs import Run
from everyk.scoring.wording import format_k_list


def command(run: Run) -> str:
    """A line for a POSIX shell; or a Python call, where the input was in memory or no flag can carry a value."""
    if not (run.labelled or is_checked(run.result)):
        return "everyk.from_neighbours(indices, distances)"
    entry, options = study_named(run.kind), _options(run)
    data = options.pop("data", None)
    given, arrays = (_of_graph if _takes_graph(run) else _of_rows)(run, data, options)
    if own := options.pop("own_rules", None):  # Each function stands by the name of its rule.
        rules = (f"{{{rule!r}: function}}" if rule in own else repr(rule) for rule in options["rules"])
        arrays["rules"] = f"[{', '.join(rules)}]"
    if data and given == repr(data) and not arrays and all(map(_typable, [data, *options.values()])):
        flags = [word for name, value in options.items() for word in _flag(name, value)]
        return shlex.join(["everyk", run.kind, f"./{data}" if data.startswith("-") else data, *flags])
    keywords = {name: repr(value) for name, value in options.items()} | arrays
    return f"everyk.{entry.name}({', '.join([given, *(f'{n}={v}' for n, v in keywords.items())])})"


def _takes_graph(run: Run) -> bool:
    return run.labelled and "graph" in run.result.attrs


def _of_rows(run: Run, data: str | None, options: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """The positional arguments of the Python call, and stand-ins for the other inputs that were in memory."""
    second = study_named(run.kind).second_input or "test"
    arrays = {
        name: written
        for name, written, used in (
            (second, "(X_test, y_test)" if run.labelled else second, run.evaluation == "test"),
            ("group", "groups", run.has("group") or run.has("train_group")),
            ("id", "ids", run.has("id")),
            ("time", "times", run.has("time")),
            ("fold_column", "folds", run.settings.get("own_folds")),
        )
        if used and name not in options
    }
    alone = not run.labelled or {"target", "labels"} & options.keys()
    return repr(data) if data else "X" if alone else "X, y", arrays


def _of_graph(run: Run, data: str | None, options: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """The same for the study of a graph, which brings its own groups and identifiers."""
    given = (repr(data) if data else "graph") + ", y" * ("labels" not in options)
    return given, {"test": "y_test"} if run.evaluation == "test" and "test_labels" not in options else {}


def settings(run: Run) -> dict[str, str]:
    """Every setting that has a value, defaults included, with the input's hash and the libraries' versions."""
    versions = json.loads(run.result.attrs["versions"])
    return {name: _text(value) for name, value in _settings(run).items()} | {
        "input hash": run.result.attrs["input_hash"],
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def _settings(run: Run) -> dict[str, Any]:
    given = {name: value for name, value in run.settings.items() if value is not None}
    is_k_list = isinstance(k := given.get("k"), list) and all(isinstance(each, int) for each in k)
    return given | {"k": format_k_list(given["k"])} if is_k_list else given


def _options(run: Run) -> dict[str, Any]:
    """The input, and the settings that are not the defaults."""
    source = json.loads(run.result.attrs["source"])
    for name, value in source.items():
        if isinstance(value, str):
            source[name] = redact_url(value)  # A store of everyk 1.0.0 holds URLs whole.
    if source.get("data") not in [f"{collection}:{run.dataset}" for collection in ("uci", "synthetic", "example")]:
        source["name"] = run.dataset
    if "relabel" in source:
        source["relabel"] = relabel_text(source["relabel"])
    if source.get("sep") == "\t":
        source["sep"] = "tab"
    defaults = study_named(run.kind).options.parse({}).model_dump(mode="json")
    defaults |= {"score": "rmse"} if run.target_kind == "numbers" else {}
    if _takes_graph(run):
        defaults |= {name: run.settings[name] for name in StudyOptions.model_fields}
    defaults |= {name: run.settings[name] for name in ("folds", "own_folds") if "own_folds" in run.settings}
    if (scales := run.settings.get("scales")) and run.settings["scale"] not in scales:
        defaults["scale"] = run.settings["scale"]  # The data decided it, and a tuning refuses it beside other scales.
    return dict(source) | {name: value for name, value in _settings(run).items() if value != defaults.get(name)}


def _text(value: Any) -> str:
    if isinstance(value, dict) and all(isinstance(weight, float) for weight in value.values()):
        return weights_text(value)
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _typable(value: Any) -> bool:
    if isinstance(value, dict):
        return can_write_weights(value)
    text = _text(value)
    return text.isprintable() and (not isinstance(value, list) or unique_list(text) == [str(item) for item in value])


def _flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}", _text(value)]
