"""The variables of a valuation."""

from everyk.variables import LABELLED, SEARCHED, Variable, axis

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
