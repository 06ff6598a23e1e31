"""Testing what a tuning chose, and the models that it is compared with, on the rows of one outer fold.

Those models are the default kNN, and the baselines of the option `peers`: scikit-learn's models, untuned.
"""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from everyk.arrays import Array, concatenate_by_name, pieces
from everyk.metrics.fitted import FittedMetric
from everyk.studies.tune.blends import blend_answers, winning_class
from everyk.studies.tune.knn import with_weights
from everyk.studies.tune.search import DEFAULT_RULES, Arrays, SpaceSearch

BASELINE_ROWS, BASELINE_VALUES = 20_000, 1 << 23
"""A baseline learns from at most this many rows, and this many values."""

MAX_CATEGORIES = 32
"""So many of a column's commonest categories get an indicator each, and the others share one."""
_LARGEST = 1e30
"""New rows are clipped to this, since a forest converts them to float32."""
_MODEL_LOCK = threading.Lock()
"""A forest replaces the process's filters of warnings as it works, which two threads would leave in disorder."""


class _Answer(NamedTuple):
    values: Array
    """The estimates of a number, or each class's fraction of the vote."""
    predicted: Array | None


def baseline_rows(columns: int) -> int:
    return min(BASELINE_ROWS, max(2000, BASELINE_VALUES // columns))


@dataclass(frozen=True)
class FoldTests:
    """The functions of a fold's tests. Each returns the positions of some examples as `at`, and answers by model."""

    search: SpaceSearch
    fold: int
    block: int

    def test_tuned(self, block: int, chosen: Arrays) -> Arrays:
        """Test the blend and the winner on a block's examples."""
        search, (examples, queries) = self.search, self._held_out(block)
        if not len(queries):
            return {}
        answers = []
        for space in np.argsort(chosen["place"])[: chosen["blended"].sum()]:
            metric = with_weights(search.metric(search.spaces[space]), chosen["weight"][space])
            k, rule = int(chosen["best_k"][space]), search.rules[chosen["best_rule"][space]]
            answers.append(self._answer(metric, queries, k, rule))
        winner, blend = answers[0], blend_answers([answer.values for answer in answers])
        predicted = None if winner.predicted is None else winning_class(blend, winner.predicted)
        return self._variables(examples, queries, [_Answer(blend, predicted), winner])

    def test_default(self, block: int, without: list[list[int]], chosen: Arrays) -> Arrays:
        """Test the default kNN on a block's examples, once without each of some sets of columns."""
        search, (examples, queries), tested = self.search, self._held_out(block), []
        if not len(queries):
            return {}
        for columns in without:
            weights = search.user_weights
            weights[columns] = 0
            metric = with_weights(search.metric(None), weights)
            answer = self._answer(metric, queries, int(chosen["k"]), DEFAULT_RULES[chosen["rule"]])
            tested.append(self._variables(examples, queries, [answer]))
        return {name: examples if name == "at" else np.hstack([each[name] for each in tested]) for name in tested[0]}

    def test_baseline(self, name: str) -> Arrays:
        """Fit one of scikit-learn's models, and test it on all the fold's examples."""
        search, knn, (examples, queries) = self.search, self.search.knn, self._held_out(None)
        training = search.subsample(search.training, baseline_rows(search.options.n_columns))
        columns, target = np.flatnonzero(search.user_weights), knn.targets(training)
        numeric, weight = int((columns < search.options.n_numeric).sum()), knn.class_weights(training, training)
        features = knn.features(training)[:, columns]
        new_rows = (piece[:, columns] for piece in pieces(knn.inputs.matrix("train"), queries))
        parts, start = [], 0
        for values in baseline_answers(name, features, numeric, target, weight, new_rows, knn.voting.seed):
            part, answer = slice(start, start + len(values)), _Answer(values, None)
            if not knn.is_regression:
                shares = np.zeros((len(values), knn.labels))
                shares[:, np.unique(target)] = values
                answer = _Answer(shares, shares.argmax(axis=1))
            parts.append(self._variables(examples[part], queries[part], [answer]))
            start = part.stop
        return concatenate_by_name(parts)

    def _held_out(self, block: int | None) -> tuple[Array, Array]:
        """Return the positions of the fold's examples in a block, or in all: among the examples, and in the matrix."""
        inputs, start = self.search.knn.inputs, 0 if block is None else block * self.block
        fold = inputs.vector("example_fold")[start : None if block is None else start + self.block]
        examples = start + np.flatnonzero(fold == self.fold)
        return examples, inputs.vector("example_position")[examples]

    def _answer(self, metric: FittedMetric, queries: Array, k: int, rule: str) -> _Answer:
        knn, training = self.search.knn, self.search.training
        voters = knn.voters(metric, training, queries, k, (rule,))
        if knn.is_regression:
            return _Answer(knn.estimate(voters, (k,), (rule,))[:, 0, 0], None)
        verdicts = knn.classify(voters, (k,), (rule,), training, queries, shares=True)
        return _Answer(verdicts.shares, verdicts.predicted[:, 0, 0])

    def _variables(self, examples: Array, queries: Array, answers: list[_Answer]) -> Arrays:
        if self.search.knn.is_regression:
            return {"at": examples, "estimate": np.stack([answer.values for answer in answers], axis=1)}
        label, predicted = self.search.knn.label[queries], np.array([answer.predicted for answer in answers]).T
        support = np.stack([answer.values[np.arange(len(label)), label] for answer in answers], axis=1)
        return {"at": examples, "predicted": predicted, "correct": predicted == label[:, None], "support": support}


def join_tests(start: int, stop: int, folds: int, *tested: Arrays) -> Arrays:
    """Return the chunks of the examples from `start` to `stop`. `tested` has each test's results, fold by fold."""
    by_test = []
    for first in range(0, len(tested), folds):
        whole = concatenate_by_name(tested[first : first + folds])
        at = whole.pop("at")
        order = np.argsort(at)
        order = order[(start <= at[order]) & (at[order] < stop)]
        by_test.append({name: values[order] for name, values in whole.items()})
    return {name: np.hstack([test[name] for test in by_test]) for name in by_test[0]}


def baseline_answers(
    name: str, values: Array, n_numeric: int, target: Array, weight: Array, new: Iterable[Array], seed: int
) -> Iterator[Array]:
    """Fit the baseline `name` to `values`, (n, d), and answer each piece of `new` rows.

    With numbers as floats in `target`, the answers are (m,) estimates. With classes as integers, they are (m, c)
    probabilities of the classes that occur, in rising order.
    """
    is_regression, encoder = target.dtype.kind == "f", _encoder(n_numeric, values.shape[1])
    if target.min() == target.max():
        yield from (np.full(len(piece), target[0]) if is_regression else np.ones((len(piece), 1)) for piece in new)
        return
    model = _model(name, target, seed % 2**32)
    one_thread = partial(ThreadpoolController().limit, limits=1, user_api="openmp")  # Dask owns the parallelism.
    with _MODEL_LOCK, one_thread():
        encoded = encoder.fit_transform(values.astype(np.float64))
        model.fit(encoded, target, sample_weight=weight if np.ptp(weight) else None)
    for piece in new:
        with _MODEL_LOCK, one_thread():
            encoded = encoder.transform(piece.astype(np.float64)).clip(-_LARGEST, _LARGEST)
            answers = model.predict(encoded) if is_regression else model.predict_proba(encoded)
        yield answers


def _encoder(n_numeric: int, columns: int) -> Any:
    """Return a transformer that imputes and standardises numbers. A missing nominal value is a category."""
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES + 1, sparse_output=False)
    return ColumnTransformer(
        [("numbers", numbers, list(range(n_numeric))), ("categories", categories, list(range(n_numeric, columns)))]
    )


def _model(name: str, target: Array, seed: int) -> Any:
    from sklearn import ensemble
    from sklearn.linear_model import LogisticRegression, RidgeCV

    is_regression = target.dtype.kind == "f"
    if name == "forest":
        return (ensemble.RandomForestRegressor if is_regression else ensemble.RandomForestClassifier)(random_state=seed)
    if name == "boosting" and is_regression:
        return ensemble.HistGradientBoostingRegressor(random_state=seed)
    if name == "boosting":  # To stop early it holds out a tenth of each class.
        can_stop = np.unique(target, return_counts=True)[1].min() >= 10
        return ensemble.HistGradientBoostingClassifier(early_stopping="auto" if can_stop else False, random_state=seed)
    return RidgeCV(np.logspace(-3, 5, 17)) if is_regression else LogisticRegression(max_iter=2000)
