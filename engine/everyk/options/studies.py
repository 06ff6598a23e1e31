"""The options that several studies share. A store keeps a run's settings as one JSON string."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from everyk.options import choices
from everyk.options.base import Options, items, listed, one_of
from everyk.options.weights import Weights

MOST_K = 10_000
"""The longest k list."""


def k_list(value: Any) -> tuple[int, ...]:
    """Sorted values of k from whole numbers, or from text such as `1,3,5`, `1-51` or `1-51:2`."""
    parts = value.split(",") if isinstance(value, str) else items(value)
    found: set[int] = set()
    for part in parts:
        match = re.fullmatch(
            r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.sub(r"\s*([-:])\s*", r"\1", str(part).strip())
        )
        first, last, step = (int(match[1]), int(match[2] or match[1]), int(match[3] or 1)) if match else (0, 0, 0)
        if not 1 <= first <= last or step < 1:
            raise ValueError(
                f"{str(part)!r} is not a k or a range of k. Write whole numbers from 1: 1,3,5 or 1-51 or 1-51:2."
            )
        found.update(range(first, last + 1, step)[: MOST_K + 1])
        if len(found) > MOST_K:
            raise ValueError(f"the list has more than {MOST_K:,} values. Take steps, as in 1-100000:100.")
    return tuple(sorted(_some(found)))


def _some(values: Any) -> Any:
    if not values:
        raise ValueError("the list is empty. Give at least one value.")
    return values


def _names(known: Iterable[str]) -> tuple[Any, ...]:
    check = one_of(known).func
    return (BeforeValidator(lambda value: [check(name) for name in listed(value)]), AfterValidator(_some))  # type: ignore[call-arg]


def _words(value: Any) -> list[str]:
    return list(_some(listed([str(item) for item in listed(value)])))


def _among(table: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in table)


MetricName = Annotated[
    str,
    one_of([*choices.METRICS, *choices.METRIC_SYNONYMS]),
    AfterValidator(lambda name: choices.METRIC_SYNONYMS.get(name, name)),
]
KList = Annotated[tuple[int, ...], BeforeValidator(k_list)]
Score = Annotated[str, one_of(choices.SCORES), BeforeValidator(choices.score_named)]
RuleName = Annotated[Any, PlainSerializer(str)]
"""Text, which pydantic must leave as it is, since an `OwnRule` carries a function."""


class StudyOptions(Options):
    """What all studies share: the distance."""

    kind: ClassVar[str]

    metric: MetricName = Field("euclidean", description=f"The distance: {_among(choices.METRICS)}.")
    p: float = Field(2.0, gt=0, description="The power of `minkowski`.")
    scale: Annotated[str, one_of(choices.SCALES)] = Field(
        "auto", description=f"Scaling of numeric columns: {_among(choices.SCALES)}."
    )
    weights: Weights = Field(
        None,
        description="What multiplies each column's scaled differences, as in age=2,height=0.5. A column that is not "
        "named has the weight of `*`, or else 1.",
    )
    missing: Annotated[str, one_of(choices.MISSING)] = Field(
        "impute", description=f"Missing values: {_among(choices.MISSING)}."
    )
    empty_rows: Annotated[str, one_of(choices.EMPTY_ROWS)] = Field(
        "refuse",
        description="Rows of zeros under `cosine`, and constant rows under `correlation`: `refuse` them, or `keep` "
        "them 1 away from all.",
    )


class Classifying(StudyOptions):
    """What the studies of classes share: ties in distance, and the seed."""

    ties: Annotated[str, one_of(choices.TIES)] = Field(
        "share", description=f"Rows as far as the k-th: {_among(choices.TIES)}."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the folds, the draws and random tie-breaks.")


class Scored(Options):
    """How tables judge a result."""

    score: Score = Field(
        "accuracy",
        description=f"What tables and advice go by: {_among(choices.SCORES)}, or scikit-learn's name for one. "
        "By default `accuracy`, or in regression `rmse`.",
    )
    positive: Annotated[str, BeforeValidator(str)] | None = Field(
        None, description="The positive class of `f1` and `ap`. By default the rarer of the two in training."
    )


class Voting(Classifying):
    """How neighbours vote."""

    vote_ties: Annotated[str, one_of(choices.VOTE_TIES)] = Field(
        "nearest", description=f"Classes with equal scores: {_among(choices.VOTE_TIES)}."
    )
    class_weight: Annotated[str, one_of(choices.CLASS_WEIGHTS)] = Field(
        "none", description="`balanced` lets a rare class win; `none` counts all votes alike."
    )
    temperature: float = Field(0.07, gt=0, description="The temperature of the rule `softmax`.")
    threshold: float = Field(0.5, ge=0, lt=1, description="The share that the rule `threshold` must pass.")

    def class_weights(self, sizes: list[int]) -> list[float]:
        """What each class's votes are multiplied by, given its number of training rows."""
        rows = sum(sizes)
        return [rows / max(size, 1) if self.class_weight == "balanced" else 1.0 for size in sizes]
