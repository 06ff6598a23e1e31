"""The variables of a bagging run."""

from everyk.variables import LABELLED, SUPPORT, Variable, axis, verdicts

_BAGGED = ("trial", "example", "k_choice", "rule")

VARIABLES = {
    **LABELLED,
    **axis("trial", "one training set with its replicas, numbered from 0"),
    **axis("k_choice", "k as it was asked for: sqrt or a number"),
    **axis("rule", "the fusion rule; single is the unbagged classifier"),
    **verdicts(*_BAGGED),
    "support": Variable(_BAGGED, f"{SUPPORT}; NaN where not tested"),
    "tested": Variable(("trial", "example"), "whether the example was in the trial's test set"),
    "vetoed": Variable(_BAGGED[:3], "whether every class got no vote from some replica"),
    "k": Variable(("trial", "k_choice"), "the k that the choice came to"),
    "one_class": Variable(("trial",), "the share of the fused replicas that hold one class only"),
    "size_choice": Variable(("trial",), "the training size as it was asked for, such as 25 or 10%", coordinate=True),
    "train_size": Variable(("trial",), "the training rows; may differ between the folds of a size", coordinate=True),
    "features": Variable(("trial",), "the choice of columns: all, half or a count", coordinate=True),
    "n_features": Variable(("trial",), "the columns that the choice came to", coordinate=True),
    "repeat": Variable(("trial",), "the repeat, from 0", coordinate=True),
    "fold": Variable(("trial",), "the fold that the trial tests on; 0 without folds", coordinate=True),
}
