"""The variables of a neighbour graph."""

from everyk.variables import SEARCHED, SHARED, Variable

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
