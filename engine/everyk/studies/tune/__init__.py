"""TODO."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from everyk.options import choices
from everyk.options.base import one_of
from everyk.options.studies import KList, Scored, Voting, _among, _names, _words
from everyk.registry import StudySpec
from everyk.schema import LABELLED, SUPPORT, Variable, axis, verdicts

_WEIGHTED_METRICS = ("euclidean", "manhattan", "cosine", "gower", "chebyshev", "minkowski", "correlation")


class Tune(Scored, Voting):
    """A search of scales, metrics, weights of the columns, k and rules, judged on outer folds."""

    kind = "tune"

    scales: Annotated[tuple[str, ...], *_names(tuple(choices.SCALES)[1:])] | None = Field(
        None, description="Scales to try. By default minmax, rank and standard, and for plain arrays also none."
    )
    metrics: Annotated[tuple[str, ...], *_names(_WEIGHTED_METRICS)] | None = Field(
        None, description="Metrics to try. By default euclidean and manhattan, and for wide arrays also cosine."
    )
    k: KList | None = Field(
        None, description="Values of k to try. By default eleven from 1 to 56, as far as the rows allow."
    )
    rules: Annotated[tuple[str, ...], *_names([rule for rule in choices.RULES if rule != "threshold"])] = Field(
        ("majority", "inverse", "inverse-square", "triangular"), description="Voting rules to try: any but `threshold`."
    )
    blend: int = Field(
        12, ge=1, le=100, description="The most spaces whose votes are averaged. 1 keeps only the winner."
    )
    folds: int = Field(5, ge=2, description="Outer folds: stratified ones, or with `time` successive periods.")
    peers: Annotated[tuple[str, ...], *_names([*choices.PEERS, "none"])] = Field(
        tuple(choices.PEERS), description=f"Other models to test on those folds: {_among(choices.PEERS)}, or `none`."
    )
    leave_out: Annotated[tuple[str, ...], BeforeValidator(_words)] = Field(
        ("auto",),
        description="Columns to do without, one at a time, for the table `features`: their names, `all` or `none`. "
        "By default all, unless that would take long.",
    )
    class_weight: Annotated[str, one_of(choices.CLASS_WEIGHTS)] | None = Field(  # type: ignore[assignment]
        None,
        description="`balanced` makes all classes count alike, in the votes and in the search; `none` does not. "
        "By default `balanced` if the score is `balanced` or an F1.",
    )

    @property
    def balances(self) -> bool:
        """Whether all classes count alike."""
        return self.class_weight == "balanced" if self.class_weight else self.score in ("balanced", "f1", "macro-f1")


def _of_space(meaning: str, coordinate: bool = False) -> Variable:
    return Variable(("space",), meaning, coordinate)


VARIABLES = {
    **LABELLED,
    **axis("model", "blend, winner, default, the peers, and `without NAME`: the default without that feature"),
    **verdicts("example", "model"),
    "support": Variable(("example", "model"), SUPPORT),
    "estimate": Variable(("example", "model"), "in regression: the estimate of the target", optional=True),
    "target": Variable(("example",), "in regression: the example's target", optional=True),
    "fold": Variable(("example",), "the outer fold in which the example was held out"),
    "time": Variable(("example",), "with the option time: the rank of the example's time", optional=True),
    **axis("train_row", "a training row's number in its input, from 0"),
    "train_label": Variable(("train_row",), "the training row's class, as a position in class_name"),
    "train_target": Variable(("train_row",), "in regression: the training row's target", optional=True),
    **axis("space", "a way to measure distances, numbered from 0; its variables come from the search on all rows"),
    **axis("column", "a feature's name"),
    **axis("rule", "the voting rule"),
    "scale": _of_space("its value of that option", coordinate=True),
    "missing": _of_space("its value of that option", coordinate=True),
    "metric": _of_space("its value of that option", coordinate=True),
    "weighting": _of_space("how its weights were found", coordinate=True),
    "weight": Variable(("space", "column"), "the column's weight"),
    "best_k": _of_space("its best k"),
    "best_rule": _of_space("its best rule, as a position in rule"),
    "loss": _of_space("its mean squared error on the inner folds, by which it was ranked; no estimate for new rows"),
    "place": _of_space("its place in that ranking; the winner has 1"),
    "blended": _of_space("whether it is a member of the blend"),
    "dropped": _of_space("whether it was dropped after the first round, so that its loss is that on a sample"),
}


STUDY = StudySpec(
    Tune,
    VARIABLES,
    steps="TuneStudy",
    noun="tuning",
    help="Search scales, metrics, weights of the columns, k and rules, and estimate how well the result does.\n\n"
    "The whole search is repeated without each fold, so the estimate is nested. A linear model and a forest are "
    "tested on the same folds. --metric or --scale fixes that choice, and weights are learnt from --weights on. "
    "`everyk predict --from` takes the store.",
    target="classes or numbers",
    supports=("time", "fold_column"),
)
