"""A scikit-learn estimator that picks its own k and rule."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from everyk.api.estimator import Choice, SweepingEstimator
from everyk.arrays import Array
from everyk.data import Examples
from everyk.data.labels import text_array
from everyk.data.preparation import with_found_roles
from everyk.errors import EverykError
from everyk.options import ByColumn, Location
from everyk.studies.base.votes import Votes
from everyk.studies.sweep import ClassWeighted
from everyk.voting.voters import Voters
from everyk.voting.votes import ClassCounts, vote


def _best(sweep: xr.Dataset, settings: ClassWeighted) -> Choice:
    """Return the best k and rule. Accuracy counts the user's class weights, or k would be too small for them to act."""
    if settings.score != "accuracy" or len(set(settings.by_class)) == 1:
        return Choice.by_score(sweep)
    weight = np.array(settings.by_class)[sweep.label]
    gained = np.einsum("e,ekr->kr", weight, sweep.correct.values) / weight.sum()
    k, rule = np.unravel_index(gained.round(12).argmax(), gained.shape)
    return Choice(int(sweep.k[k]), str(sweep.rule[rule].item()), float(gained[k, rule]))


class EveryKClassifier(ClassifierMixin, SweepingEstimator):  # type: ignore[misc]
    """k nearest neighbours, with k, the voting rule and the scale chosen in `fit` by leave-one-out.

    It takes arrays, and DataFrames with nominal columns and missing values. A tied vote goes to the first class, so
    that `predict` agrees with `predict_proba`. A pickle of it is no storage format: fit it again in a new release.

    Parameters
    ----------
    k : int, iterable of int or str, optional
        The values of k to choose from. By default 1-51, as far as the rows allow.
    rules : str, function or iterable of them, default ("majority", "inverse")
        The voting rules to choose from: any but `threshold` and `median`.
    metric, p, scale, weights, missing, empty_rows, keep_values, ties, copies, temperature
        As for `everyk.sweep`.
    class_weight : "balanced" or mapping, optional
        A mapping gives classes positive weights, for the votes and for accuracy alike.
    scoring : str, default "accuracy"
        What k, the rule and the scale are chosen by; the option `score` of `everyk.sweep`.
    device : {"cpu", "cuda", "auto"}, default "cpu"
        Where shortlists are made. A GPU needs the extra `gpu`, and changes no result.
    tune : bool, default False
        Search scales, metrics and weights of the columns too, as `everyk.tune` does, and predict with its blend. A
        `k`, `rules`, `metric` or `scale` that is not the default narrows the search.
    workers : int, optional
        Threads. By default an active `distributed.Client`, or else one for each core, as with -1.
    scratch : path or URL, optional
        A folder that all the workers of such a Client reach.

    Attributes
    ----------
    k_, rule_
        What was chosen. With `tune`, these and `kneighbors` are the winner's.
    classes_ : array of shape (classes,)
        The classes, sorted.
    scale_ : str
        The scaling in use. Under `auto` it is the one of `none`, `minmax` and `standard` that scores best.
    sweep_ : xarray.Dataset
        The sweep from which they were chosen.
    tuning_ : xarray.Dataset
        With `tune`, in its place: the search, for `tables.spaces` and `tables.winner`. It has no outer folds.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> model = everyk.EveryKClassifier(k="1-9:2").fit(X[::2], y[::2])
    >>> model.predict(X[1::50]).tolist()
    ['Iris-setosa', 'Iris-versicolor', 'Iris-virginica']
    """

    def __init__(
        self,
        k: Any = None,
        rules: Any = ("majority", "inverse"),
        *,
        metric: str = "euclidean",
        p: float = 2,
        scale: str = "auto",
        weights: ByColumn | None = None,
        missing: str = "impute",
        empty_rows: str = "refuse",
        keep_values: Any = (),
        ties: str = "share",
        copies: str = "auto",
        class_weight: str | Mapping[Any, float] | None = None,
        temperature: float = 0.07,
        scoring: str = "accuracy",
        device: str = "cpu",
        tune: bool = False,
        workers: int | None = None,
        scratch: Location | None = None,
    ) -> None:
        self.k = k
        self.rules = rules
        self.metric = metric
        self.p = p
        self.scale = scale
        self.weights = weights
        self.missing = missing
        self.empty_rows = empty_rows
        self.keep_values = keep_values
        self.ties = ties
        self.copies = copies
        self.class_weight = class_weight
        self.temperature = temperature
        self.scoring = scoring
        self.device = device
        self.tune = tune
        self.workers = workers
        self.scratch = scratch

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose k and the rule for `X`, a DataFrame or an array of shape (n, d), with the classes `y`, (n,).

        Rows that share one of the `groups`, (n,), do not vote for each other in that choice. Columns to which `load`
        gave a role, such as `group` or `time`, have that role here too, and are no features. So do the
        identifiers and subjects that are found in a DataFrame. `groups="none"` makes no groups of those.
        """
        if y is None:
            raise EverykError("EveryKClassifier requires y to be passed, but the target y is None.")
        X = with_found_roles(X, groups)
        values, columns = self._read_training(X, least_rows=2)
        y = column_or_1d(_unpadded(y), warn=True)
        check_consistent_length(values, y)
        check_classification_targets(y)
        self.classes_, label = np.unique(y, return_inverse=True)
        names = self.classes_.tolist()
        class_names = text_array(names) if isinstance(names[0], str) else np.array(names)
        self._train = Examples("X", values, columns, np.arange(len(values)), label.astype(np.int32), class_names, "y")
        settings = self._settings()
        self._choose(settings, lambda sweep: _best(sweep, settings), X, groups)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return each class's fraction of the vote for each row of `X`, with the columns in the order of `classes_`."""
        check_is_fitted(self)
        counts = ClassCounts(np.bincount(self._train.label, minlength=len(self.classes_)))

        def shares(votes: Votes, rows: Array, voters: Voters) -> Array:
            settings, unknown = votes.settings, np.full(len(rows), -1)
            return vote(settings, votes.k, votes.rules, counts, voters, label=unknown, example=rows, shares=True).shares

        return self._answer(X, "probability", shares)

    def predict(self, X: Any) -> Array:
        """Return the class of each row of `X`, a DataFrame or an array of shape (m, d)."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _prior(self) -> Array:
        sizes = np.bincount(self._train.label, minlength=len(self.classes_))
        votes = sizes * self._members[0].class_weights(sizes.tolist())
        return np.asarray(votes / votes.sum())

    def _settings(self) -> ClassWeighted:
        by_class = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        if by_class.keys() - set(self.classes_.tolist()) or not all(weight > 0 for weight in by_class.values()):
            raise EverykError("class_weight must map classes of y to positive numbers.")
        named = None if isinstance(self.class_weight, Mapping) else self.class_weight
        weights = [by_class.get(name, 1.0) for name in self.classes_.tolist()]
        settings = ClassWeighted.parse(
            self._options() | {"vote_ties": "first", "class_weight": named, "by_class": weights}
        )
        if "threshold" in settings.rules:
            raise EverykError(
                "The rule threshold can leave a row undecided, which predict cannot say. "
                "Use majority, and a threshold on predict_proba."
            )
        return settings


def _unpadded(y: Any) -> Any:
    """Turn text into Python strings where NumPy's fixed width would waste memory in `classes_` and in predictions."""
    is_text = y.dtype.kind == "U" and y.ndim == 1 if isinstance(y, np.ndarray) else isinstance(y, list | tuple)
    if not is_text or not all(isinstance(name, str) for name in y):
        return y
    return text_array(y.tolist() if isinstance(y, np.ndarray) else y)
