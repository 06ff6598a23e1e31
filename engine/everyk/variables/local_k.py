"""The variables of a local-k run."""

from everyk.variables import LABELLED, Variable, axis, verdicts

VARIABLES = {
    **LABELLED,
    **axis("repeat", "the repeat, from 0; each has its own folds"),
    **axis("predictor", "the predictor of k; always includes fixed and oracle"),
    **verdicts("repeat", "example", "predictor"),
    "chosen_k": Variable(("repeat", "example", "predictor"), "the k that the predictor chose; 0 if none"),
    "fold": Variable(("repeat", "example"), "the fold in which the example was held out"),
}
