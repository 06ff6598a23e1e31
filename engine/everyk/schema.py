"""The variables and attributes of each study's Dataset, and what is read from the attributes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from everyk.errors import EverykError
from everyk.registry import KINDS

if TYPE_CHECKING:
    import xarray as xr


FORMAT_VERSION = 1


ATTRIBUTES = {
    "format_version": "the version of this layout",
    "kind": f"the study: {', '.join(KINDS)}",
    "dataset": "the data set's name",
    "study": "the study's name, which tells apart two runs on one data set",
    "target": "the name of the column of classes or numbers; empty without one",
    "columns": "the number of features; 0 for distances that came without their rows; not in stores of 1.0.0",
    "column_names": "JSON: a table's features with their kinds, and the column of each role; not in stores of 1.0.0",
    "evaluation": "leave-one-out, folds, time, test (also of queries) or random (bagging's random splits)",
    "settings": "JSON: every option that decides the result, with the defaults resolved",
    "source": "JSON: the input as it was named (data, test, queries), and the options with which it was read",
    "notes": "JSON: the notes and warnings of the run",
    "warnings": "JSON: those of the notes that warn of the input; not in stores of 1.0.0",
    "published": "JSON: a paper's figures for this data set, one object a row; empty unless a job gave some",
    "input_hash": "SHA-256 of the features, labels, row numbers, groups, identifiers, times and own folds",
    "versions": "JSON: the versions of everyk and its main libraries",
    "graph": "JSON, only in a neighbour graph and its sweeps: whether everyk searched (checked), and for what (source)",
}
UNCHECKED = (
    "everyk did not check these neighbours: another program found them. It may have missed nearer rows, and rows that "
    "tie with the last."
)


def settings_of(result: "xr.Dataset") -> dict[str, Any]:
    """The settings that made a result."""
    settings = dict(json.loads(result.attrs["settings"]))
    if isinstance(settings.get("weights"), list):  # In 1.0.0, a classifier's weights of the classes had that name.
        settings["by_class"] = settings.pop("weights")
    return settings


def is_checked(result: "xr.Dataset") -> bool:
    """Whether everyk's own exact search found a result's neighbours."""
    return bool(json.loads(result.attrs.get("graph", "{}")).get("checked", True))


def source_of_rows(result: "xr.Dataset") -> dict[str, Any]:
    """Where a result's rows and classes came from, and how they were read, even if a graph stood in for them."""
    source = dict(json.loads(result.attrs["source"]))
    if "graph" not in result.attrs or result.attrs["kind"] == "neighbours":
        return source
    rows = {name: value for name, value in json.loads(result.attrs["graph"])["source"].items() if name != "labels"}
    own = source.keys() - {"data"} - ({"labels"} if source.get("labels") == rows.get("data") else set())
    return rows | {name: source[name] for name in own}


def kind_of(result: "xr.Dataset") -> str:
    """The study that made a result. Refuses what is not a result, or is one of a newer format."""
    attrs = getattr(result, "attrs", {})
    refuse_newer(attrs)
    if attrs.get("kind") not in KINDS:
        raise EverykError("This is not an everyk result. Pass a Dataset from a study, such as sweep, or open_store.")
    return str(attrs["kind"])


def refuse_newer(attrs: Mapping[str, Any]) -> None:
    if attrs.get("format_version", 0) > FORMAT_VERSION:
        raise EverykError(
            f"This result has format version {attrs['format_version']}, and this everyk reads up to version "
            f"{FORMAT_VERSION}. Upgrade everyk."
        )


# JOINED A file for each study, whose `VARIABLES` declares those of its Dataset. Here is what several of them share.


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    meaning: str
    coordinate: bool = False
    optional: bool = False
    """Whether only regression, or only some rules, bring it."""


def axis(name: str, meaning: str) -> dict[str, Variable]:
    return {name: Variable((name,), meaning, coordinate=True)}


def verdicts(*dims: str) -> dict[str, Variable]:
    return {
        "correct": Variable(dims, "whether the prediction is the example's class"),
        "predicted": Variable(dims, "the predicted class, as a position in class_name; -1 where undecided"),
    }


SUPPORT = "the share of the vote that went to the example's own class"
SHARED = {
    **axis("example", "the evaluated row's number in its input, from 0"),
    "id": Variable(("example",), "the example's identifier; only with the option id", coordinate=True),
    "group": Variable(("example",), "the example's group, numbered from 0; only with the option group"),
}
LABELLED = {
    **SHARED,
    **axis("class_name", "the classes, sorted, as the input names them"),
    "label": Variable(("example",), "the example's class, as a position in class_name"),
}
SEARCHED = {
    **axis("nth", "a neighbour's place, from 1 to the largest k"),
    **axis("train_row", "a training row's number in its input, from 0"),
    **axis("sample", "the examples that projection shows: all, or 2,000 drawn at random"),
    "neighbour": Variable(("example", "nth"), "the nearest values of train_row, by distance, then by row number"),
    "distance": Variable(("example", "nth"), "the distance to that neighbour"),
    "train_id": Variable(("train_row",), "the training row's identifier; only with the option id"),
    "first_copy": Variable(("example",), "the first example whose features equal this one's; mostly itself"),
    "projection": Variable(("sample", "axis"), "the first two principal components, scaled to within 1"),
}
