"""TODO."""

from pydantic import Field

from everyk.options.studies import StudyOptions
from everyk.registry import StudySpec
from everyk.schema import SEARCHED, SHARED, Variable


class Nearest(StudyOptions):
    """Each row's nearest rows, without labels."""

    kind = "neighbours"

    k: int | None = Field(
        None, ge=1, description="The neighbours to find for each row. By default 51, as far as the rows allow."
    )


VARIABLES = {
    **SHARED,
    **SEARCHED,
    "tied": Variable(
        ("example",),
        "the train_first_copy of each further row that is as far as the last neighbour, once, between spaces; "
        "`*` if all further rows are",
    ),
    "train_first_copy": Variable(("train_row",), "the first training row whose features equal this one's"),
    "train_group": Variable(("train_row",), "the training row's group, numbered as group is; only with groups"),
}


STUDY = StudySpec(
    Nearest,
    VARIABLES,
    steps="NeighboursStudy",
    noun="neighbour graph",
    help="Find the exact nearest neighbours of each row, or of each query. No labels are needed.\n\n"
    "A column named by --target, or else one called class, label or target, is left out of the distance. "
    "`everyk sweep` takes the store in place of the data.",
    target="none",
    second_input="queries",
)
