"""TODO."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from everyk.options import choices
from everyk.options.own_rules import named_rules
from everyk.options.studies import KList, RuleName, Scored, Voting, _among, k_list
from everyk.registry import StudySpec
from everyk.schema import LABELLED, SEARCHED, SUPPORT, Variable, axis, verdicts


def _shots(value: Any) -> tuple[int, ...]:
    try:
        return k_list(value)
    except ValueError:
        raise ValueError(f"{value!r} is not understood. Write whole numbers from 1, as in 1,5,10.") from None


class Sweep(Scored, Voting):
    """Every k under every rule, by leave-one-out, folds, time or a test set."""

    kind = "sweep"

    k: KList | None = Field(
        None, description="Values of k, as in 1,3,5 or 1-51 or 1-51:2. By default 1-51, as far as the rows allow."
    )
    rules: Annotated[tuple[RuleName, ...], BeforeValidator(named_rules)] = Field(
        ("majority", "inverse"),
        description=f"Voting rules: {_among(choices.RULES)}. In Python also functions from distances to weights.",
    )
    folds: int | None = Field(None, ge=2, description="Use this many stratified folds in place of leave-one-out.")
    shots: Annotated[tuple[int, ...], BeforeValidator(_shots)] | None = Field(
        None, description="Also test on so many training rows of each class, drawn at random, as in 1,5,10."
    )
    repeats: int | None = Field(None, ge=1, description="Draws for each number of shots. By default 10.")

    @model_validator(mode="after")
    def _repeats_draws(self) -> Self:
        if self.repeats and not self.shots:
            raise ValueError("A sweep repeats only its draws of a few rows. Give --shots, or leave --repeats out.")
        return self


class ClassWeighted(Sweep):
    """A sweep by `EveryKClassifier`, whose users may weigh each class themselves."""

    by_class: tuple[float, ...]

    def __setstate__(self, state: dict[Any, Any]) -> None:
        if "by_class" not in (fields := state["__dict__"]):  # In 1.0.0 it was called `weights`.
            fields["by_class"] = fields.pop("weights")
        super().__setstate__(state)

    def class_weights(self, sizes: list[int]) -> list[float]:
        return [own * usual for own, usual in zip(self.by_class, super().class_weights(sizes), strict=True)]


_REGRESSION = {
    "estimate": Variable(("example", "k", "rule"), "in regression: the estimate of the target", optional=True),
    "target": Variable(("example",), "in regression: the example's target", optional=True),
    "train_target": Variable(("train_row",), "in regression: the training row's target", optional=True),
}
_REVOTING = {
    "next_distance": Variable(
        ("example", "k"), "with classes and kernels: the distance to neighbour k + 1", optional=True
    ),
    "tied_classes": Variable(
        ("example",),
        "with many classes and the score top5, brier or auc: class:rows of the further rows that tie with the last",
        optional=True,
    ),
    "own_rule": Variable(("own_rule",), "with classes: the rules that were functions", True, optional=True),
    "shuffle": Variable(("shuffle",), "with those: 0 for the real labels, then each shuffle", True, optional=True),
    "shuffled": Variable(
        ("example", "k", "own_rule", "shuffle"),
        "with those: whether the vote is right in that shuffle, under ties=order",
        optional=True,
    ),
}
_SHOTS = {
    "draw": Variable(("draw",), "with shots: one draw of training rows, numbered from 0", True, optional=True),
    "shots": Variable(("draw",), "with shots: the rows that it draws of each class", True, optional=True),
    "repeat": Variable(("draw",), "with shots: its repeat, from 0", True, optional=True),
    "shot_drawn": Variable(("draw", "train_row"), "with shots: whether the row was drawn", optional=True),
    "shot_tested": Variable(("draw", "example"), "with shots: whether the draw was tested on it", optional=True),
    "shot_predicted": Variable(("draw", "example", "k", "rule"), "with shots: as predicted", optional=True),
    "shot_support": Variable(("draw", "example", "k", "rule"), "with shots: as support, in float32", optional=True),
}

VARIABLES = {
    **LABELLED,
    **axis("k", "the number of neighbours that vote"),
    **axis("rule", "the voting rule"),
    **SEARCHED,
    **verdicts("example", "k", "rule"),
    "support": Variable(("example", "k", "rule"), SUPPORT),
    "train_label": Variable(("train_row",), "the training row's class, as a position in class_name"),
    "fold": Variable(("example",), "the example's fold: its own under leave-one-out and by time, 0 in a test set"),
    "time": Variable(("example",), "where time decides who votes: the rank of the example's time", optional=True),
    "train_time": Variable(("train_row",), "with that: the rank of the training row's time", optional=True),
    "train_group": Variable(("train_row",), "with that and groups: its group, numbered as group is", optional=True),
    **_REGRESSION,
    **_REVOTING,
    **_SHOTS,
}


STUDY = StudySpec(
    Sweep,
    VARIABLES,
    steps="SweepStudy",
    noun="sweep",
    help="Try every k under every voting rule, and recommend one.\n\n"
    "A list given to --metric or --scale ranks each combination, and --out is then a folder of stores.\n\n"
    "DATA may be a store of `everyk neighbours`, whose neighbours then vote without a search. Give the classes "
    "with --labels, and those of its queries with --test-labels.",
    second_input="test",
    takes_graph=True,
    target="classes or numbers",
    supports=("time", "fold_column"),
)
