"""TODO."""

from typing import Annotated

from pydantic import Field

from everyk.options import choices
from everyk.options.base import one_of
from everyk.options.studies import KList, Voting, _among, _names
from everyk.registry import StudySpec
from everyk.schema import LABELLED, Variable, axis, verdicts


class LocalK(Voting):
    """Predictors of k per example, tested on stratified folds."""

    kind = "local-k"

    k: KList | None = Field(
        None, description="Values of k to choose from. By default 1-51:2, as far as the rows allow."
    )
    rule: Annotated[str, one_of(choices.RULES)] = Field(
        "majority", description=f"The voting rule: {_among(choices.RULES)}."
    )
    predictors: Annotated[tuple[str, ...], *_names(choices.PREDICTORS)] = Field(
        tuple(choices.PREDICTORS)[:-1],
        description=f"Predictors: {_among(choices.PREDICTORS)}. "
        "By default all but `genetic`; `fixed` and `oracle` are always included.",
    )
    protocol: Annotated[str, one_of(choices.PROTOCOLS)] = Field(
        "nested", description="`nested` is fair; `lookup` is the 2003 paper's, and leaks held-out labels."
    )
    folds: int = Field(10, ge=2, description="Stratified folds.")
    repeats: int = Field(1, ge=1, le=1000, description="Times to repeat the study, each on new folds.")


VARIABLES = {
    **LABELLED,
    **axis("repeat", "the repeat, from 0; each has its own folds"),
    **axis("predictor", "the predictor of k; always includes fixed and oracle"),
    **verdicts("repeat", "example", "predictor"),
    "chosen_k": Variable(("repeat", "example", "predictor"), "the k that the predictor chose; 0 if none"),
    "fold": Variable(("repeat", "example"), "the fold in which the example was held out"),
}


STUDY = StudySpec(
    LocalK,
    VARIABLES,
    supports=("fold_column",),
    steps="LocalKStudy",
    noun="local-k run",
    help="Test whether k can be predicted for each example.",
)
