"""The tables that a result gives, and the forms in which they are printed."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from everyk.options.base import Options, one_of
from everyk.options.studies import KList

TABLES = {
    "accuracy": "the accuracy, or the chosen score, at each k",
    "average": "its mean over the odd k up to 11, 31 and 51",
    "bound": "the share that no k gets right, beside that share with shuffled labels",
    "common-k": "the share that has values of k in common with its nearest neighbour",
    "bayes": "the Cover-Hart bracket on the Bayes error",
    "error": "a regression's RMSE, MAE and R2 at each k",
    "recommendation": "the best k and rule, and how far to trust the choice",
    "recall": "each class's recall and precision at the recommended k and rule",
    "confusion": "which class is taken for which, at the recommended k and rule",
    "local-k": "each predictor of k against one fixed k",
    "fusion": "the error of each fusion rule",
    "improvement": "each fusion rule's gain over the single classifier",
    "best-rule": "the fusion rules that cannot be told from the best",
    "published": "a paper's figures beside ours",
    "distances": "how far the k-th neighbour in a graph is, with its ties and hubs",
    "retrieval": "recall@k, precision@k, MRR and MAP@k",
    "duplicates": "exact and near duplicates, in clusters",
    "leakage": "the test rows that copy a training row",
    "conflicts": "the examples that have a copy with another label",
    "outliers": "the examples that lie farthest from their neighbours",
    "scorecard": "every score at the recommended k and rule",
    "shots": "the score from a few training rows of each class",
    "tuning": "the tuned kNN beside the default, a linear model and a forest",
    "spaces": "every space that a tuning tried, best first, as options to paste",
    "features": "what each column adds or costs against using all of them",
    "values": "the training rows of lowest Shapley value; as CSV, all of them",
    "class-values": "the Shapley values of each class",
    "removal": "held-out accuracy as the rows of lowest value are removed",
}
FORMATS = {"text": "txt", "csv": "csv", "markdown": "md", "latex": "tex"}
"""Each with the suffix of its files."""


class Auditing(Options):
    """What an audit shows."""

    top: int = Field(20, ge=1, description="The suspects that are printed.")
    rule: str | None = Field(
        None, description="The rule for the good k, or the estimates. By default the sweep's first."
    )


def _removed(value: Any) -> str:
    if not re.fullmatch(r"negative|\d{1,10}|(\d+\.?\d*|\.\d+)%", text := str(value).replace(" ", "")):
        raise ValueError(f"{value!r} is not understood. Write a count of rows, a percentage such as 10%, or negative.")
    return text


class Keeping(Options):
    """Which training rows are removed."""

    remove: Annotated[str, BeforeValidator(_removed)] | None = Field(
        None,
        description="The rows of lowest value that go: a count, a percentage, or `negative`. "
        "By default the share that did best on held-out examples, and none unless it clearly helped.",
    )


Near = float | Literal["auto"]


def _near(value: Any) -> Near:
    if isinstance(value, str) and value == "auto":
        return "auto"
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    raise ValueError(f"{value!r} is no distance. Give a number from 0, or auto.")


class Nearness(Options):
    """Which rows count as copies of each other."""

    near: Annotated[Near, BeforeValidator(_near)] | None = Field(
        None,
        description="Rows within this distance are copies; `auto` takes those that are nearer than chance can explain. "
        "By default `auto`, but 0 for the table `conflicts`.",
    )


class Printing(Options):
    """Which part of a result is shown, and how."""

    k: KList | None = Field(None, description="Use only these values of k, as in 1,3,5 or 1-51 or 1-51:2.")
    format: Annotated[str, one_of(FORMATS)] = Field(
        "text", description="`csv` is tidy, with fractions; `text`, `markdown` and `latex` are laid out, in percent."
    )
