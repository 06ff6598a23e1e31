"""A scikit-learn estimator that picks its own k and rule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from everyk.api.estimator import NeighboursEstimator
from everyk.api.kept_index import KeptIndex
from everyk.arrays import Array
from everyk.cluster.choosing import uses_cluster
from everyk.cluster.execution import execute
from everyk.cluster.run import Location
from everyk.cluster.study import Study
from everyk.datasets import Examples
from everyk.datasets.text import text_array
from everyk.errors import EverykError, suggest
from everyk.options.choices import SCORES
from everyk.options.running import Running
from everyk.options.studies import Sweep
from everyk.search.neighbours import Neighbours
from everyk.studies.predict import PredictStudy
from everyk.studies.study_data import StudyData
from everyk.studies.study_examples import Origin
from everyk.studies.sweep import SweepStudy
from everyk.tables.advice import recommend
from everyk.voting.votes import ClassCounts, vote


class _Weighted(Sweep):
    """scikit-learn lets users weigh each class themselves."""

    weights: tuple[float, ...]

    def class_weights(self, sizes: list[int]) -> list[float]:
        return [own * usual for own, usual in zip(self.weights, super().class_weights(sizes), strict=True)]


def _best(sweep: xr.Dataset, settings: _Weighted) -> tuple[int, str]:
    """Accuracy takes a user's weights too, or it would choose a k too small for them to count."""
    if settings.score != "accuracy" or len(set(settings.weights)) == 1:
        best = recommend(sweep)
        return best.k, best.rule
    gained = sum(weight * sweep.correct[sweep.label == at].sum("example") for at, weight in enumerate(settings.weights))
    k, rule = np.unravel_index(np.asarray(gained).argmax(), sweep.correct.shape[1:])
    return int(sweep.k[k]), str(sweep.rule[rule].item())


class EveryKClassifier(ClassifierMixin, NeighboursEstimator):  # type: ignore[misc]
    """k nearest neighbours, with k and the voting rule chosen in `fit` by leave-one-out, from one exact search.

    It takes arrays, and DataFrames with nominal columns and missing values. A tied vote goes to the first class, so
    that `predict` agrees with `predict_proba`. A pickle of it is no storage format: fit it again in a new release.

    Parameters
    ----------
    k : int, iterable of int or str, optional
        The values of k to choose from. By default 1-51, as far as the rows allow.
    rules : str or iterable of str, default ("majority", "inverse")
        The voting rules to choose from: any but `threshold`.
    metric, p, scale, missing, empty_rows, ties, temperature
        As for `everyk.sweep`.
    class_weight : "balanced" or mapping, optional
        A mapping gives classes positive weights, for the votes and for accuracy alike.
    scoring : str, default "accuracy"
        What k and the rule are chosen by; the option `score` of `everyk.sweep`.
    workers : int, optional
        Threads. By default an active `distributed.Client`, or else one for each core, as with -1.
    scratch : path or URL, optional
        A folder that all the workers of such a Client reach.

    Attributes
    ----------
    k_, rule_
        What was chosen.
    classes_ : array of shape (classes,)
        The classes, sorted.
    sweep_ : xarray.Dataset
        The sweep from which they were chosen.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> model = everyk.EveryKClassifier(k="1-9:2").fit(X[::2], y[::2])
    >>> model.predict(X[1::50]).tolist()
    ['Iris-setosa', 'Iris-versicolor', 'Iris-virginica']
    """

    _chosen: _Weighted
    scratch: Location | None = None  # For models that were pickled without one.

    def __init__(
        self,
        k: Any = None,
        rules: Any = ("majority", "inverse"),
        *,
        metric: str = "euclidean",
        p: float = 2,
        scale: str = "auto",
        missing: str = "impute",
        empty_rows: str = "refuse",
        ties: str = "share",
        class_weight: str | Mapping[Any, float] | None = None,
        temperature: float = 0.07,
        scoring: str = "accuracy",
        workers: int | None = None,
        scratch: Location | None = None,
    ) -> None:
        self.k = k
        self.rules = rules
        self.metric = metric
        self.p = p
        self.scale = scale
        self.missing = missing
        self.empty_rows = empty_rows
        self.ties = ties
        self.class_weight = class_weight
        self.temperature = temperature
        self.scoring = scoring
        self.workers = workers
        self.scratch = scratch

    def fit(self, X: Any, y: Any) -> Self:
        """Choose k and the rule for `X`, a DataFrame or an array of shape (n, d), with the classes `y`, (n,)."""
        if y is None:
            raise EverykError("EveryKClassifier requires y to be passed, but the target y is None.")
        values, columns = self._training(X, least_rows=2)
        y = column_or_1d(_unpadded(y), warn=True)
        check_consistent_length(values, y)
        check_classification_targets(y)
        self.classes_, label = np.unique(y, return_inverse=True)
        names = self.classes_.tolist()
        class_names = text_array(names) if isinstance(names[0], str) else np.array(names)
        self._train = Examples("X", values, columns, np.arange(len(values)), label.astype(np.int32), class_names, "y")
        settings = self._settings()
        data = StudyData(self._train, None, settings, Origin())
        self.sweep_ = self._run(SweepStudy(data, settings))
        self.k_, self.rule_ = _best(self.sweep_, settings)
        self._chosen = settings.model_copy(update={"k": (self.k_,), "rules": (self.rule_,)})
        self._kept = KeptIndex(self._train, self._chosen, data)
        return self

    def predict_proba(self, X: Any) -> Array:
        """(m, classes): each class's share of the vote for each row of `X`, (m, d), in the order of `classes_`."""
        check_is_fitted(self)
        batch, chosen = self._batch(X), self._chosen
        if not self._kept.is_small(batch) and uses_cluster(self._running()):
            data = StudyData(replace(self._train, columns=batch.columns), batch, chosen, Origin(), quiet=True)
            return np.asarray(self._run(PredictStudy(data, chosen)).probability)
        assert chosen.k is not None
        k, label = chosen.k, self._train.label
        counts = ClassCounts(np.bincount(label, minlength=len(self.classes_)))

        def shares(asked: Array, found: Neighbours) -> Array:
            voters, unknown = label.take(found.row), batch.label[asked]
            return vote(
                chosen,
                k,
                chosen.rules,
                counts,
                voters,
                found.distance,
                label=unknown,
                example=asked,
                edge=found.ties,
                shares=True,
            ).shares

        return np.concatenate(self._kept.search(batch, k[-1], self._budget(), shares))

    def predict(self, X: Any) -> Array:
        """(m,): the class of each row of `X`, (m, d)."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _usual_depth(self) -> int:
        return self.k_

    def _settings(self) -> _Weighted:
        own = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        if own.keys() - set(self.classes_.tolist()) or not all(weight > 0 for weight in own.values()):
            raise EverykError("class_weight must map classes of y to positive numbers.")
        named = None if isinstance(self.class_weight, Mapping) else self.class_weight
        weights = [own.get(name, 1.0) for name in self.classes_.tolist()]
        if self.scoring is not None and self.scoring not in tuple(SCORES):
            raise EverykError(f"scoring: {self.scoring!r} is unknown. {suggest(str(self.scoring), SCORES)}")
        settings = _Weighted.parse(
            self.get_params() | {"vote_ties": "first", "score": self.scoring, "class_weight": named, "weights": weights}
        )
        if "threshold" in settings.rules:
            raise EverykError(
                "The rule threshold can leave a row undecided, which predict cannot say. "
                "Use majority, and a threshold on predict_proba."
            )
        return settings

    def _run(self, study: Study) -> xr.Dataset:
        return execute([(study, None)], self._running())[0]

    def _running(self) -> Running:
        return Running.parse({"workers": self.workers, "scratch": self.scratch})


def _unpadded(y: Any) -> Any:
    """Text as Python strings if a fixed width would be wasteful, so that `classes_` and predictions have none."""
    is_text = y.dtype.kind == "U" and y.ndim == 1 if isinstance(y, np.ndarray) else isinstance(y, list | tuple)
    if not is_text or not all(isinstance(name, str) for name in y):
        return y
    return text_array(y.tolist() if isinstance(y, np.ndarray) else y)
