"""A scikit-learn estimator that picks its own k and rule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from everyk.arrays import Array
from everyk.cluster.execution import execute
from everyk.cluster.run import Location
from everyk.cluster.study import Study
from everyk.datasets import Columns, Examples, encode_features
from everyk.errors import EverykError
from everyk.options.running import Running
from everyk.options.studies import Sweep
from everyk.studies.predict import PredictStudy
from everyk.studies.study_data import Origin, StudyData
from everyk.studies.sweep import SweepStudy
from everyk.tables.advice import recommend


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


class EveryKClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """k nearest neighbours, with k and the voting rule chosen in `fit` by leave-one-out, from one exact search.

    It takes arrays, and DataFrames with nominal columns and missing values. The parameters are the options of
    `everyk.sweep`, but `scoring` stands for `score`, and `class_weight` may also map classes to positive weights. A
    tied vote goes to the first class, so that `predict` agrees with `predict_proba`.

    After `fit`: `k_`, `rule_`, `classes_`, and `sweep_`, the Dataset from which they were chosen.
    """

    scratch: Location | None = None  # For models that were pickled without one.

    def __init__(
        self,
        k: Any = None,
        rules: Any = ("majority", "inverse"),
        *,
        metric: str = "euclidean",
        scale: str = "auto",
        missing: str = "impute",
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
        self.scale = scale
        self.missing = missing
        self.ties = ties
        self.class_weight = class_weight
        self.temperature = temperature
        self.scoring = scoring
        self.workers = workers
        self.scratch = scratch

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise EverykError("EveryKClassifier requires y to be passed, but the target y is None.")
        values, columns = encode_features(self._checked(X, reset=True, ensure_min_samples=2))
        y = column_or_1d(y, warn=True)
        check_consistent_length(values, y)
        check_classification_targets(y)
        self.classes_, label = np.unique(y, return_inverse=True)
        self._train = self._examples(values, columns, label)
        settings = self._settings()
        self.sweep_ = self._run(SweepStudy(StudyData(self._train, None, settings, Origin()), settings))
        self.k_, self.rule_ = _best(self.sweep_, settings)
        self._chosen = settings.model_copy(update={"k": (self.k_,), "rules": (self.rule_,)})
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the vote, in the order of `classes_`."""
        check_is_fitted(self, "k_")
        values, columns = encode_features(self._checked(X, reset=False), like=self._train.columns)
        batch = self._examples(values, columns, np.full(len(values), -1))
        data = StudyData(replace(self._train, columns=columns), batch, self._chosen, Origin(), quiet=True)
        return np.asarray(self._run(PredictStudy(data, self._chosen)).probability)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, **checks: Any) -> Any:
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, skip_check_array=True, reset=checks["reset"])
        return validate_data(
            self, X, dtype=[np.float64, np.float32, np.float16], ensure_all_finite="allow-nan", **checks
        )

    def _examples(self, values: Array, columns: Columns, label: Array) -> Examples:
        names = np.array(self.classes_.tolist())
        return Examples("X", values, columns, np.arange(len(values)), label.astype(np.int32), names, "y")

    def _settings(self) -> _Weighted:
        own = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        if own.keys() - set(self.classes_.tolist()) or not all(weight > 0 for weight in own.values()):
            raise EverykError("class_weight must map classes of y to positive numbers.")
        named = None if isinstance(self.class_weight, Mapping) else self.class_weight
        weights = [own.get(name, 1.0) for name in self.classes_.tolist()]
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
        return execute([(study, None)], Running.parse({"workers": self.workers, "scratch": self.scratch}))[0]
