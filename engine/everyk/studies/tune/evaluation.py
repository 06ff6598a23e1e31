"""Testing what a tuning chose, and the models that it is compared with, on the rows of one outer fold.

Those models are the default kNN, and the baselines of the option `peers`: scikit-learn's models, untuned.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from everyk.arrays import Array, concatenate_by_name, pieces
from everyk.metrics.fitted import FittedMetric
from everyk.studies.tune.blends import blend_answers
from everyk.studies.tune.knn import with_weights
from everyk.studies.tune.search import DEFAULT_RULES, Arrays, SpaceSearch
from everyk.voting.calibration import Probabilities

BASELINE_ROWS, BASELINE_VALUES = 20_000, 1 << 23
"""A baseline learns from at most this many rows, and this many values."""

TREES, FOREST_BYTES = 100, 1 << 27
"""The size of the forest, and the memory of as many of its trees as are held at a time."""
ANSWERS = 1 << 20
"""A baseline gives at most this many probabilities at a time."""
MAX_CATEGORIES = 32
"""So many of a column's commonest categories get an indicator each, and the others share one."""
_LARGEST = 1e30
"""New rows are clipped to this, since a forest converts them to float32."""
_MODEL_LOCK = threading.Lock()
"""A forest replaces the process's filters of warnings as it works, which two threads would leave in disorder."""


class _Answer(NamedTuple):
    values: Any
    """The estimates of a number, or each class's fraction of the vote. A kNN gives those as a sparse matrix."""
    predicted: Array | None


def baseline_rows(columns: int) -> int:
    return min(BASELINE_ROWS, max(2000, BASELINE_VALUES // columns))


def forest_part(rows: int, outputs: int) -> tuple[int, int]:
    """Return how many trees are held at a time, and the bytes of each."""
    tree = 2 * rows * (64 + 8 * outputs)  # There is room for up to two nodes a row, with a number for each class.
    return min(TREES, max(1, FOREST_BYTES // tree)), tree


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
        predicted = winner.predicted
        if predicted is not None:  # The winner decides a tie, which the last bits of the sums must not hide.
            predicted = Probabilities.of_votes(round(blend, 12)).likeliest(predicted)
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
        classes, parts, start = np.unique(target), [], 0

        def new_rows() -> Iterator[Array]:
            for piece in pieces(knn.inputs.matrix("train"), queries):
                answers = len(piece) * (1 if knn.is_regression else len(classes))
                yield from np.array_split(piece[:, columns], min(len(piece), math.ceil(answers / ANSWERS)))

        for values in baseline_answers(name, features, numeric, target, weight, new_rows, knn.voting.seed):
            part, answer = slice(start, start + len(values)), _Answer(values, None)
            if not knn.is_regression:
                shares = np.zeros((len(values), knn.labels))
                shares[:, classes] = values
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
        return _Answer(verdicts.fractions, verdicts.predicted[:, 0, 0])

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
    name: str,
    values: Array,
    n_numeric: int,
    target: Array,
    weight: Array,
    new: Callable[[], Iterable[Array]],
    seed: int,
) -> Iterator[Array]:
    """Fit the baseline `name` to `values`, (n, d), and answer each piece of `new` rows.

    With numbers as floats in `target`, the answers are (m,) estimates. With classes as integers, they are (m, c)
    probabilities of the classes that occur, in rising order. A large forest is grown and asked a part at a time.
    """
    is_regression, encoder = target.dtype.kind == "f", _encoder(n_numeric, values.shape[1])
    if target.min() == target.max():
        yield from (np.full(len(piece), target[0]) if is_regression else np.ones((len(piece), 1)) for piece in new())
        return
    one_thread = partial(ThreadpoolController().limit, limits=1, user_api="openmp")  # Dask owns the parallelism.
    with _MODEL_LOCK, one_thread():
        training = encoder.fit_transform(values.astype(np.float64))
    sums = deque[Array]()  # For each piece, the answers of the parts so far.
    for model, before, upto in _models(name, target, seed % 2**32):
        with _MODEL_LOCK, one_thread():
            model.fit(training, target, sample_weight=weight if np.ptp(weight) else None)
        for piece in new():
            with _MODEL_LOCK, one_thread():
                encoded = encoder.transform(piece.astype(np.float64)).clip(-_LARGEST, _LARGEST)
                answers = model.predict(encoded) if is_regression else model.predict_proba(encoded)
            answers = (upto - before) * answers + (sums.popleft() if before else 0)
            if upto < 1:
                sums.append(answers)
            else:  # Rounding keeps the classes tied that the whole forest would tie.
                yield answers.round(12) if before and not is_regression else answers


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


def _models(name: str, target: Array, seed: int) -> Iterator[tuple[Any, float, float]]:
    """Yield the parts of a baseline, each with the fraction of the whole that comes before it, and up to its end."""
    from sklearn import ensemble
    from sklearn.linear_model import LogisticRegression, RidgeCV

    is_regression, sizes = target.dtype.kind == "f", np.unique(target, return_counts=True)[1]
    if name == "forest":
        forest = ensemble.RandomForestRegressor if is_regression else ensemble.RandomForestClassifier
        held, _ = forest_part(len(target), 1 if is_regression else len(sizes))
        seeds = np.random.RandomState(seed)  # The parts draw from it in turn, so their trees are those of one forest.
        for start, stop in pairwise([*range(0, TREES, held), TREES]):
            yield forest(stop - start, random_state=seeds), start / TREES, stop / TREES
    elif name == "linear":
        yield RidgeCV(np.logspace(-3, 5, 17)) if is_regression else LogisticRegression(max_iter=2000), 0, 1
    elif is_regression:
        yield ensemble.HistGradientBoostingRegressor(random_state=seed), 0, 1
    else:
        stopping = "auto" if sizes.min() >= 10 else False  # To stop early it holds out a tenth of each class.
        yield ensemble.HistGradientBoostingClassifier(early_stopping=stopping, random_state=seed), 0, 1
