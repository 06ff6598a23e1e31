"""TODO."""

from typing import Self

from pydantic import Field, model_validator

from everyk.options.studies import KList, StudyOptions
from everyk.registry import StudySpec
from everyk.schema import LABELLED, SEARCHED, Variable, axis


class Value(StudyOptions):
    """The Shapley value of each training row, and the removal of the lowest."""

    kind = "value"

    k: KList | None = Field(
        None, description="Values of k, as in 5 or 1,3,5 or 1-15:2. By default 5, as far as the rows allow."
    )
    depth: int | None = Field(
        None, ge=1, description="Rank only this many rows for each example, which keeps each value within 1/depth."
    )
    folds: int = Field(5, ge=0, le=100, description="Folds of the examples that judge removal; 0 leaves that out.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds those folds and the random removal, but no value.")

    @model_validator(mode="after")
    def _several_folds(self) -> Self:
        if self.folds == 1:
            raise ValueError("folds=1 would leave no example to set the values. Give 2 or more, or 0.")
        return self


VARIABLES = {
    **LABELLED,
    **axis("k", "the number of neighbours whose classes count"),
    **{name: SEARCHED[name] for name in ("train_row", "train_id")},
    "train_label": Variable(("train_row",), "the training row's class, as a position in class_name"),
    "value": Variable(("train_row",), "the training row's Shapley value; with several k, the mean of value_by_k"),
    "value_by_k": Variable(("train_row", "k"), "its Shapley value at that k"),
    **axis("removed", "the percentage of the training rows that is removed; this and the rest only with folds"),
    **axis("order", "lowest: by value, lowest first; random: as many rows at random, the mean of three draws"),
    "fold": Variable(("example",), "the fold in which the example was held out to judge removal"),
    "credit": Variable(
        ("example", "removed", "order"),
        "1 if the remaining rows vote for the example's class, 1/j if it is one of j that tie; the mean over k",
    ),
}


STUDY = StudySpec(
    Value,
    VARIABLES,
    steps="ValueStudy",
    noun="valuation",
    help="Give each training row its exact Shapley value, and test whether removing the lowest helps.\n\n"
    "The values are set by the rows of --test, or else by leave-one-out. `everyk keep` lists the rows to keep.",
    second_input="test",
)
