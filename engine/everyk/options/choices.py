"""The names that options accept, each with its meaning, and voting rules that a user gives as functions.

The meanings fill the manual's tables. Kernels number a table's entries in the order in which they stand here.
"""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from everyk.options import known_name, not_empty, unique_list

METRICS = {
    "euclidean": "root of the summed squared differences; a nominal column differs by 0 or 1; also called `l2`",
    "manhattan": "the summed absolute differences, with the same overlap; also called `l1` or `cityblock`",
    "cosine": "1 - cosine similarity; numeric columns only",
    "gower": "mean of difference / range or overlap, over the columns present in both rows",
    "chebyshev": "the largest difference in any column; also called `infinity`",
    "minkowski": "the `p`-th root of the summed `p`-th powers of the differences",
    "correlation": "1 - Pearson's correlation of the two rows; numeric columns only",
    "hamming": "the share of the columns that differ",
    "tanimoto": "of the bits that either row has, the share that only one has; also called `jaccard`",
    "haversine": "kilometres over the Earth's surface, from latitude and longitude in degrees",
    "precomputed": "given: the input has a column for each training row",
}
METRIC_SYNONYMS = {
    "jaccard": "tanimoto",
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
}
"""Our name for each metric that scikit-learn also spells otherwise."""
SCALES = {
    "auto": "`minmax` for tables and DataFrames; `none` for plain arrays, `cosine` and `correlation`",
    "minmax": "each column divided by its range on the training rows",
    "standard": "each column divided by its standard deviation on the training rows",
    "robust": "each column divided by its interquartile range on the training rows, or by its range if that is 0",
    "rank": "each value replaced by its rank among the training rows, from 0 to 1",
    "none": "the values as given",
}
MISSING = {
    "impute": "the column's mean, or its commonest category",
    "category": "a missing value in a nominal column is a category of its own; numbers are imputed",
    "max": "a pair with a missing side differs by 1 in that column; needs `minmax`",
}
EMPTY_ROWS = {
    "refuse": "the study stops, and counts them",
    "keep": "each is 1 away from every other row, as in scikit-learn",
}
RULES = {
    "majority": "1",
    "inverse": "1/d; if some of the k are at distance 0, only they vote",
    "inverse-square": "1/d^2, likewise",
    "dudani": "(d_k - d) / (d_k - d_1); 1 if d_k = d_1",
    "softmax": "exp(-(d - d_1) / `temperature`)",
    "threshold": "1, and the winner needs more than the share `threshold` of the votes; classes only",
    "triangular": "1 - u",
    "epanechnikov": "1 - u^2",
    "biweight": "(1 - u^2)^2",
    "triweight": "(1 - u^2)^3",
    "cos": "cos(pi u / 2)",
    "gaussian": "exp(-(u q)^2 / 2), where q is the normal quantile of 1 / (2 (k + 1))",
    "rank": "k + 1 - i",
    "optimal": "1 + p/2 - p / (2 k^(2/p)) (i^(1 + 2/p) - (i - 1)^(1 + 2/p))",
    "median": "1, and the estimate is the median; numbers only",
}
"""The voting rules, each with the weight that it gives the i-th neighbour, at distance d."""
TASKS = {
    "auto": "regression if the target has fractions and many values, else classification",
    "classification": "the target holds classes, whatever it looks like",
    "regression": "the target is a number",
}
TIES = {
    "share": "all rows as far as the k-th share the remaining places equally",
    "order": "earlier rows first",
    "all": "each gets a whole vote",
}
"""What to do with rows that are as far as the k-th neighbour."""
VOTE_TIES = {
    "nearest": "the class whose voters are nearest on average, then the larger class, then undecided",
    "abstain": "undecided",
    "first": "the first class in sorted order",
    "random": "drawn from the seed and the example's number",
}
"""Which class wins when several have equal votes."""
CLASS_WEIGHTS = {
    "none": "every class's votes count alike",
    "balanced": "each vote is divided by its class's share of the training rows",
}
FUSIONS = {
    "single": "the unbagged classifier's estimate",
    "sum": "the sum of the replicas' estimates",
    "product": "their product",
    "mproduct": "their product, after raising each estimate below `floor` to `floor`",
    "min": "their minimum",
    "max": "their maximum",
    "median": "their median",
    "vote": "the replicas that rank the class first; a replica's tie splits its vote",
    "exact": "the limit of `sum` over infinitely many replicas, in closed form",
}
"""The rules by which bagging fuses its replicas' estimates of each class."""
ERRORS = {
    "rmse": "the root of the mean squared error",
    "mae": "the mean absolute error",
    "r2": "1 - the mean squared error over the variance of the targets",
}
"""The scores of regression."""
SCORES = {
    "accuracy": "the share of examples that are right",
    "balanced": "the mean of the classes' recalls",
    "f1": "F1 of the positive class if there are two classes, else the mean of the classes' F1",
    "macro-f1": "the mean of the classes' F1, also of two",
    "auc": "area under the ROC curve; with more than two classes, the mean of each against the rest",
    "ap": "average precision of the positive class; two classes",
    "top5": "the share of examples whose class is among the five with the most votes",
    "brier": "the mean squared error of the shares of the vote",
    "log-loss": "the mean of -log(the share of the vote for the right class)",
    **ERRORS,
}
SCORES_OF_ALL_CLASSES = ("auc", "top5", "brier")
"""The scores that need every class's share of the vote, if there are more than two classes."""
SCORE_SYNONYMS = {
    synonym: name
    for name, synonyms in {
        "balanced": ("balanced_accuracy", "recall_macro"),
        "macro-f1": ("f1_macro",),
        "auc": ("roc_auc", "roc_auc_ovr"),
        "ap": ("average_precision",),
        "brier": ("neg_brier_score", "brier_score_loss"),
        "log-loss": ("neg_log_loss", "log_loss"),
        "rmse": ("neg_root_mean_squared_error", "root_mean_squared_error", "neg_mean_squared_error"),
        "mae": ("neg_mean_absolute_error", "mean_absolute_error"),
    }.items()
    for synonym in synonyms
}
"""Our name for each of scikit-learn's scores."""
PREDICTORS = {
    "fixed": "the one k that is best on the training rows",
    "oracle": "right whenever any k is",
    "linear": "linear regression on the smallest good k",
    "quadratic": "quadratic regression on the smallest good k",
    "c45": "a C4.5 tree on the smallest good k",
    "nearest": "the smallest good k of the nearest training row",
    "set-linear": "a linear fit to each row's nearest good k",
    "set-quadratic": "a quadratic fit to each row's nearest good k",
    "set-rational": "a quotient of two polynomials, fitted likewise",
    "local": "the k that is good for most of the M nearest training rows",
    "local-pruned": "the same, after dropping each k that is good for fewer than L training rows",
    "per-class": "one k for each class; the class with the largest share among its own k wins",
    "per-cluster": "the best k for each k-means cluster",
    "enemy": "the best k for each quantile of the nearest distance over the nearest enemy's",
    "genetic": "a formula found by genetic programming",
}
"""The ways in which `local_k` chooses a k for each example."""
PROTOCOLS = {
    "nested": "training rows' good values of k are found among the training rows alone",
    "lookup": "they come from one leave-one-out sweep of all rows, so held-out labels leak into them",
}
FORMATS = {"text": "txt", "csv": "csv", "markdown": "md", "latex": "tex"}
"""The formats of tables, each with the suffix of its files."""


def canonical_score(name: object) -> object:
    """Return our name for a score if `name` is scikit-learn's, and else `name` itself."""
    return SCORE_SYNONYMS.get(name, name) if isinstance(name, str) else name


class CustomRule(str):
    """The name of a rule that a user gave as a function from distances to weights, as scikit-learn's `weights` takes.

    The name carries its function to wherever it goes, also to a worker. A store keeps the name alone.
    """

    function: Callable[[Any], Any]

    def __new__(cls, name: str, function: Callable[[Any], Any]) -> Self:
        rule = super().__new__(cls, name)
        rule.function = function
        return rule

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomRule, (str(self), self.function)

    def checksum(self) -> str:
        """Hash the rule's weights at fixed distances from 0 to 1e9, so that a store can tell if it has changed."""
        import numpy as np

        rng, checksum = np.random.default_rng(0), hashlib.sha256()
        for decade in range(-9, 10):
            for shape in ((256, 1), (256, 8), (16, 64)):
                distance = np.sort(rng.random(shape)) * 10.0**decade
                distance[0, 0] = 0
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    try:
                        checksum.update(np.array(self.function(distance), np.float32, order="C").data)
                    except Exception:  # A rule need not take distances that the data does not have.
                        checksum.update(b"refused")
        return checksum.hexdigest()[:16]


def rule_checksums(rules: Iterable[str]) -> dict[str, str]:
    """Return the checksum of each custom rule among `rules`, by its name."""
    return {str(rule): rule.checksum() for rule in rules if isinstance(rule, CustomRule)}


def parse_rules(given: Any) -> tuple[str, ...]:
    """Return names from `RULES`, and a `CustomRule` for each function. A mapping gives functions their names."""
    is_single = isinstance(given, Mapping | CustomRule) or callable(given)
    rules: list[str] = []
    for item in [given] if is_single else unique_list(given):
        if isinstance(item, Mapping):
            rules += [_custom_rule(str(name), function, rules) for name, function in item.items()]
        elif callable(item):
            function = getattr(item, "func", item)  # A `functools.partial` has no name.
            name = getattr(function, "__name__", type(item).__name__)
            rules.append(_custom_rule("own" if name == "<lambda>" else name, item, rules))
        else:
            rules.append(item if isinstance(item, CustomRule) else known_name(item, RULES))
    if len(set(rules)) < len(rules):
        raise ValueError("two rules have the same name. Give each its own.")
    return tuple(not_empty(rules))


def parse_rule(given: Any) -> str:
    """Parse a single rule, as `parse_rules` parses several."""
    rule, *others = parse_rules(given)
    if others:
        raise ValueError("give one rule, not several.")
    return rule


def _custom_rule(name: str, function: Any, taken: list[str]) -> CustomRule:
    """Name a function so that it is mistaken neither for one of the `RULES` nor for a rule that is `taken`."""
    if not callable(function):
        raise ValueError(f"{name!r} must stand for a function, not {function!r}.")
    name = f"own-{name}" if name in RULES else name
    candidates = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 2)))
    return CustomRule(next(candidate for candidate in candidates if candidate not in taken), function)
