"""Each variable and attribute of each study's Dataset, declared once."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from everyk.errors import EverykError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    meaning: str
    coordinate: bool = False
    optional: bool = False
    """Whether only regression, or only some rules, bring it."""


def _axis(name: str, meaning: str) -> dict[str, Variable]:
    return {name: Variable((name,), meaning, coordinate=True)}


def _verdicts(*dims: str) -> dict[str, Variable]:
    return {
        "correct": Variable(dims, "whether the prediction is the example's class"),
        "predicted": Variable(dims, "the predicted class, as a position in class_name; -1 where undecided"),
    }


_SUPPORT = "the share of the vote that went to the example's own class"
_BAGGED = ("trial", "example", "k_choice", "rule")
_SHARED = {
    **_axis("example", "the evaluated row's number in its input, from 0"),
    "id": Variable(("example",), "the example's identifier; only with the option id", coordinate=True),
    "group": Variable(("example",), "the example's group, numbered from 0; only with the option group"),
}
_LABELLED = {
    **_SHARED,
    **_axis("class_name", "the classes, sorted, as the input names them"),
    "label": Variable(("example",), "the example's class, as a position in class_name"),
}
_SEARCHED = {
    **_axis("nth", "a neighbour's place, from 1 to the largest k"),
    **_axis("train_row", "a training row's number in its input, from 0"),
    **_axis("sample", "the examples that projection shows: all, or 2,000 drawn at random"),
    "neighbour": Variable(("example", "nth"), "the nearest values of train_row, by distance, then by row number"),
    "distance": Variable(("example", "nth"), "the distance to that neighbour"),
    "train_id": Variable(("train_row",), "the training row's identifier; only with the option id"),
    "first_copy": Variable(("example",), "the first example whose features equal this one's; mostly itself"),
    "projection": Variable(("sample", "axis"), "the first two principal components, scaled to within 1"),
}
_REGRESSION = {
    "estimate": Variable(("example", "k", "rule"), "in regression: the estimate of the target", optional=True),
    "target": Variable(("example",), "in regression: the example's target", optional=True),
    "train_target": Variable(("train_row",), "in regression: the training row's target", optional=True),
}
_REVOTING = {
    "next_distance": Variable(
        ("example", "k"), "with classes and kernels: the distance to neighbour k + 1", optional=True
    ),
    "own_rule": Variable(("own_rule",), "with classes: the rules that were functions", True, optional=True),
    "shuffle": Variable(("shuffle",), "with those: 0 for the real labels, then each shuffle", True, optional=True),
    "shuffled": Variable(
        ("example", "k", "own_rule", "shuffle"),
        "with those: whether the vote is right in that shuffle, under ties=order",
        optional=True,
    ),
}

VARIABLES: dict[str, dict[str, Variable]] = {
    "sweep": {
        **_LABELLED,
        **_axis("k", "the number of neighbours that vote"),
        **_axis("rule", "the voting rule"),
        **_SEARCHED,
        **_verdicts("example", "k", "rule"),
        "support": Variable(("example", "k", "rule"), _SUPPORT),
        "train_label": Variable(("train_row",), "the training row's class, as a position in class_name"),
        "fold": Variable(("example",), "the example's fold: its own under leave-one-out, 0 in a test set"),
        **_REGRESSION,
        **_REVOTING,
    },
    "bag": {
        **_LABELLED,
        **_axis("trial", "one training set with its replicas, numbered from 0"),
        **_axis("k_choice", "k as it was asked for: sqrt or a number"),
        **_axis("rule", "the fusion rule; single is the unbagged classifier"),
        **_verdicts(*_BAGGED),
        "support": Variable(_BAGGED, f"{_SUPPORT}; NaN where not tested"),
        "tested": Variable(("trial", "example"), "whether the example was in the trial's test set"),
        "vetoed": Variable(_BAGGED[:3], "whether every class got no vote from some replica"),
        "k": Variable(("trial", "k_choice"), "the k that the choice came to"),
        "one_class": Variable(("trial",), "the share of the fused replicas that hold one class only"),
        "size_choice": Variable(
            ("trial",), "the training size as it was asked for, such as 25 or 10%", coordinate=True
        ),
        "train_size": Variable(
            ("trial",), "the training rows; may differ between the folds of a size", coordinate=True
        ),
        "features": Variable(("trial",), "the choice of columns: all, half or a count", coordinate=True),
        "n_features": Variable(("trial",), "the columns that the choice came to", coordinate=True),
        "repeat": Variable(("trial",), "the repeat, from 0", coordinate=True),
        "fold": Variable(("trial",), "the fold that the trial tests on; 0 without folds", coordinate=True),
    },
    "local-k": {
        **_LABELLED,
        **_axis("repeat", "the repeat, from 0; each has its own folds"),
        **_axis("predictor", "the predictor of k; always includes fixed and oracle"),
        **_verdicts("repeat", "example", "predictor"),
        "chosen_k": Variable(("repeat", "example", "predictor"), "the k that the predictor chose; 0 if none"),
        "fold": Variable(("repeat", "example"), "the fold in which the example was held out"),
    },
    "neighbours": {
        **_SHARED,
        **_SEARCHED,
        "tied": Variable(
            ("example",),
            "the train_first_copy of each further row that is as far as the last neighbour, once, between spaces; "
            "`*` if all further rows are",
        ),
        "train_first_copy": Variable(("train_row",), "the first training row whose features equal this one's"),
        "train_group": Variable(("train_row",), "the training row's group, numbered as group is; only with groups"),
    },
}

ATTRIBUTES = {
    "format_version": "the version of this layout",
    "kind": f"the study: {', '.join(VARIABLES)}",
    "dataset": "the data set's name",
    "study": "the study's name, which tells apart two runs on one data set",
    "target": "the name of the column of classes or numbers; empty without one",
    "columns": "the number of features; 0 for distances that came without their rows; not in stores of 1.0.0",
    "evaluation": "leave-one-out, folds, test (also of queries) or random (bagging's random splits)",
    "settings": "JSON: every option that decides the result, with the defaults resolved",
    "source": "JSON: the input as it was named (data, test, queries), and the options with which it was read",
    "notes": "JSON: the notes and warnings of the run",
    "published": "JSON: a paper's figures for this data set, one object a row; empty unless a job gave some",
    "input_hash": "SHA-256 of the features, labels, row numbers, groups and identifiers",
    "versions": "JSON: the versions of everyk and its main libraries",
    "graph": "JSON, only in a neighbour graph and its sweeps: whether everyk searched (checked), and for what (source)",
}
UNCHECKED = (
    "everyk did not check these neighbours: another program found them. It may have missed nearer rows, and rows that "
    "tie with the last."
)


def settings_of(result: "xr.Dataset") -> dict[str, Any]:
    """The settings that made a result."""
    return dict(json.loads(result.attrs["settings"]))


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
    if attrs.get("kind") not in VARIABLES:
        raise EverykError("This is not an everyk result. Pass a Dataset from a study, such as sweep, or open_store.")
    return str(attrs["kind"])


def refuse_newer(attrs: Mapping[str, Any]) -> None:
    if attrs.get("format_version", 0) > FORMAT_VERSION:
        raise EverykError(
            f"This result has format version {attrs['format_version']}, and this everyk reads up to version "
            f"{FORMAT_VERSION}. Upgrade everyk."
        )
