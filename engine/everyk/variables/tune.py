"""The result of a tuning."""

from everyk.variables import LABELLED, SUPPORT, Variable, axis, verdicts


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
