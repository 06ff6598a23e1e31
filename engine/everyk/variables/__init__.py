"""A file for each study, whose `VARIABLES` declares those of its Dataset. Here is what several of them share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    meaning: str
    coordinate: bool = False
    optional: bool = False
    """Whether only regression, or only some rules, bring it."""


def axis(name: str, meaning: str) -> dict[str, Variable]:
    return {name: Variable((name,), meaning, coordinate=True)}


def verdicts(*dims: str) -> dict[str, Variable]:
    return {
        "correct": Variable(dims, "whether the prediction is the example's class"),
        "predicted": Variable(dims, "the predicted class, as a position in class_name; -1 where undecided"),
    }


SUPPORT = "the share of the vote that went to the example's own class"
SHARED = {
    **axis("example", "the evaluated row's number in its input, from 0"),
    "id": Variable(("example",), "the example's identifier; only with the option id", coordinate=True),
    "group": Variable(("example",), "the example's group, numbered from 0; only with the option group"),
}
LABELLED = {
    **SHARED,
    **axis("class_name", "the classes, sorted, as the input names them"),
    "label": Variable(("example",), "the example's class, as a position in class_name"),
}
SEARCHED = {
    **axis("nth", "a neighbour's place, from 1 to the largest k"),
    **axis("train_row", "a training row's number in its input, from 0"),
    **axis("sample", "the examples that projection shows: all, or 2,000 drawn at random"),
    "neighbour": Variable(("example", "nth"), "the nearest values of train_row, by distance, then by row number"),
    "distance": Variable(("example", "nth"), "the distance to that neighbour"),
    "train_id": Variable(("train_row",), "the training row's identifier; only with the option id"),
    "first_copy": Variable(("example",), "the first example whose features equal this one's; mostly itself"),
    "projection": Variable(("sample", "axis"), "the first two principal components, scaled to within 1"),
}
