"""The variables of a sweep."""

from everyk.variables import LABELLED, SEARCHED, SUPPORT, Variable, axis, verdicts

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
