"""TODO."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from everyk.options import choices
from everyk.options.base import one_of
from everyk.options.studies import Classifying, Scored, _among, _names, _words, k_list
from everyk.registry import StudySpec
from everyk.schema import LABELLED, SUPPORT, Variable, axis, verdicts


def _written(pattern: str, example: str) -> BeforeValidator:
    """Accept a count or a word that matches `pattern`, and keep it as text."""

    def check(value: Any) -> str:
        text = str(value).replace(" ", "")
        if not re.fullmatch(rf"[1-9]\d{{0,9}}|{pattern}", text):
            raise ValueError(f"{value!r} is not understood. Write {example}.")
        return text

    return BeforeValidator(check)


def _k_words(value: Any) -> list[str]:
    """Words, with each range of k written out."""
    return _words([k for word in _words(value) for k in (k_list(word) if "-" in word else [word])])


Size = Annotated[str, _written(r"(\d+\.?\d*|\.\d+)%", "a count of rows or a percentage, such as 25 or 10%")]
FeatureCount = Annotated[str, _written("all|half", "all, half or a count of columns")]
KChoice = Annotated[str, _written("sqrt", "sqrt or a whole number")]


class Bag(Scored, Classifying):
    """Replicas of a training set, fused by several rules."""

    kind = "bag"

    sizes: Annotated[tuple[Size, ...], BeforeValidator(_words)] | None = Field(
        None,
        description="Training sizes, as counts or percentages. "
        "By default 50%, or all training rows with a test set or folds.",
    )
    repeats: int | None = Field(
        None, ge=1, le=100_000, description="Trials for each size. By default 10, or 1 with a test set or folds."
    )
    replicas: int = Field(25, ge=1, le=100_000, description="Replicas in each trial.")
    features: Annotated[tuple[FeatureCount, ...], BeforeValidator(_words)] = Field(
        ("all",), description="Columns drawn for each trial: `all`, `half` or counts."
    )
    k: Annotated[tuple[KChoice, ...], BeforeValidator(_k_words)] = Field(
        ("sqrt",), description="Values of k, as in 1,3,5 or 1-9:2, or `sqrt` for the root of the training size."
    )
    rules: Annotated[tuple[str, ...], *_names(choices.FUSIONS)] = Field(
        tuple(choices.FUSIONS)[:-1],
        description=f"Fusion rules: {_among(choices.FUSIONS)}. `single` is always included.",
    )
    vote_ties: Annotated[str, one_of(("random", "first", "abstain"))] = Field(
        "random", description="Classes with equal scores: `random`, `first`, `abstain`."
    )
    floor: float | None = Field(
        None, gt=0, lt=1, description="The least estimate under `mproduct`. By default half a vote, 1/(2k)."
    )
    folds: int | None = Field(None, ge=2, description="Test on this many stratified folds, one trial each.")
    test_size: int | None = Field(None, ge=1, description="Test each trial on at most this many rows, drawn at random.")
    draw: Size = Field("100%", description="Rows in a replica: a count, or a percentage of the training size.")
    replace: bool = Field(True, description="Draw a replica's rows with replacement.")
    stratify: bool = Field(False, description="Give each replica the training set's class proportions.")
    keep: int | None = Field(
        None, ge=1, description="Fuse only this many replicas: those with the best out-of-bag accuracy."
    )
    subspace: FeatureCount = Field("all", description="Columns drawn for each replica: `all`, `half` or a count.")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.keep and self.keep > self.replicas:
            raise ValueError(
                f"keep={self.keep} is more than the {self.replicas} replicas. Lower keep or raise replicas."
            )
        if "exact" in self.rules and (self.ties == "all" or self.stratify or self.keep or self.subspace != "all"):
            raise ValueError(
                "The rule `exact` has no closed form with ties=all, stratify, keep or subspace. "
                "Use `sum` with many replicas."
            )
        return self


_BAGGED = ("trial", "example", "k_choice", "rule")

VARIABLES = {
    **LABELLED,
    **axis("trial", "one training set with its replicas, numbered from 0"),
    **axis("k_choice", "k as it was asked for: sqrt or a number"),
    **axis("rule", "the fusion rule; single is the unbagged classifier"),
    **verdicts(*_BAGGED),
    "support": Variable(_BAGGED, f"{SUPPORT}; NaN where not tested"),
    "tested": Variable(("trial", "example"), "whether the example was in the trial's test set"),
    "vetoed": Variable(_BAGGED[:3], "whether every class got no vote from some replica"),
    "k": Variable(("trial", "k_choice"), "the k that the choice came to"),
    "one_class": Variable(("trial",), "the share of the fused replicas that hold one class only"),
    "size_choice": Variable(("trial",), "the training size as it was asked for, such as 25 or 10%", coordinate=True),
    "train_size": Variable(("trial",), "the training rows; may differ between the folds of a size", coordinate=True),
    "features": Variable(("trial",), "the choice of columns: all, half or a count", coordinate=True),
    "n_features": Variable(("trial",), "the columns that the choice came to", coordinate=True),
    "repeat": Variable(("trial",), "the repeat, from 0", coordinate=True),
    "fold": Variable(("trial",), "the fold that the trial tests on; 0 without folds", coordinate=True),
}


STUDY = StudySpec(
    Bag,
    VARIABLES,
    supports=("fold_column",),
    steps="BagStudy",
    noun="bagging run",
    help="Compare the single classifier with bagged ones, under each fusion rule.",
    second_input="test",
)
