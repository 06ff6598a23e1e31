"""What the scikit-learn estimators share: reading rows, keeping an index of them, and choosing k by a sweep.

An estimator answers a batch with the neighbours that a study would find with that batch as its test set.
"""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from everyk.api.scales import scale_trials
from everyk.arrays import Array, SparseRows, pieces
from everyk.data.examples import Columns, Examples
from everyk.data.loading import encode_features
from everyk.data.matrices import blank_rows, blank_warning
from everyk.data.preparation import with_remembered_roles
from everyk.data.readers.memory import NUMBER_KINDS, refuse_raw_bytes, to_pandas
from everyk.data.roles import non_features
from everyk.errors import EverykError, option, suggest
from everyk.execution.inputs import TaskInputs
from everyk.execution.process import one_blas_thread
from everyk.execution.run import execute
from everyk.execution.schedulers import local_budget, uses_cluster
from everyk.execution.steps import Study
from everyk.options import Location
from everyk.options.choices import canonical_score
from everyk.options.effects import Setup, changed_options, refuse_ignored
from everyk.options.running import Running
from everyk.options.studies import StudyOptions
from everyk.scoring.recommendation import choose_best
from everyk.scoring.scores import SCORES
from everyk.search.budget import Budget
from everyk.search.index import Index, NumberedRows
from everyk.search.neighbours import MANY_LABELS, Neighbours, TieLabels, expand_rest_label
from everyk.studies.base.copies import keep_copies_apart
from everyk.studies.base.data import Origin, StudyData
from everyk.studies.base.pairwise import refuse_as_features
from everyk.studies.base.profile import LARGEST, Profile, check_sparse_values
from everyk.studies.base.votes import Votes
from everyk.studies.predict.steps import PredictStudy, member_settings
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.steps import SweepStudy
from everyk.studies.tune import Tune
from everyk.studies.tune.blends import blend_answers
from everyk.studies.tune.steps import TuneStudy
from everyk.voting.voters import Voters

T = TypeVar("T")

log = logging.getLogger("everyk")

USUAL_BATCH = 1024
"""The back end is chosen as for a batch of this many queries, since one index serves all batches."""
FEW_QUERIES = 8
"""Limiting BLAS to one thread takes longer than BLAS works for this many queries."""
LEAST_BLOCK = 64
"""Fewer queries are not worth a thread."""
SMALL_SEARCH = 1 << 28
"""A search of fewer multiplications takes milliseconds, and runs in the calling thread."""


class Choice(NamedTuple):
    """The best k and rule of a sweep."""

    k: int
    rule: str
    merit: float
    """Their score, with the sign by which more is better."""

    @classmethod
    def by_score(cls, sweep: xr.Dataset) -> "Choice":
        best = choose_best(sweep)
        return cls(best.k, best.rule, SCORES[best.score].scale.sign * best.value)


class _Derived:
    """What an estimator can build again from its rows, such as an index. Threads share it, and a pickle omits it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Derived, ()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            return cast(T, self._values[key])


class NeighboursEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of all three estimators. `fit` keeps the rows, and the first search builds the index."""

    metric: str
    missing: str
    keep_values: Any
    device: str
    workers: int | None
    _train: Examples
    _members: Sequence[StudyOptions]
    """The settings that `fit` chose: those of one kNN, or of each member of a blend with the winner first."""
    _not_features: tuple[str, ...]
    """The columns of the training frame that have another role, or are identifiers."""
    _derived: _Derived

    @property
    def scale_(self) -> str:
        """The scaling in use, which tells what `auto` came to."""
        return self._data(0).scale

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """The nearest training rows of each row, by distance and then by position.

        Parameters
        ----------
        X : DataFrame or array of shape (m, d), optional
            The queries. By default the training rows, and then no row is its own neighbour.
        n_neighbors : int, optional
            By default the chosen `k_`, or the transformer's `n_neighbors`.
        return_distance : bool, default True
            Whether to return the distances too.

        Returns
        -------
        distances : array of shape (m, n_neighbors)
            Under the estimator's metric and scaling; only with `return_distance`.
        indices : array of shape (m, n_neighbors)
            Positions among the training rows.

        Examples
        --------
        >>> import everyk
        >>> model = everyk.EveryKClassifier(k=1).fit([[0], [1], [5], [6]], ["a", "a", "b", "b"])
        >>> model.kneighbors([[4]], n_neighbors=2)
        (array([[1., 2.]]), array([[2, 3]]))
        """
        check_is_fitted(self)
        depth = checked_count(self._default_neighbours() if n_neighbors is None else n_neighbors)
        batch = None if X is None else self._read_batch(X)
        if batch and len(blank := blank_rows(batch.values)):
            log.warning("%s", blank_warning(blank, len(batch), "new rows"))
        if depth > (most := len(self._train) - (batch is None)):
            raise EverykError(
                f"n_neighbors: {depth} neighbours are needed, but only {most} of the n_samples_fit = "
                f"{len(self._train)} training rows can be a row's neighbours. Ask for fewer."
            )
        blocks = self._search(0, batch, depth, lambda _, neighbours: (neighbours.distance, neighbours.row))
        distances, rows = zip(*blocks, strict=True)
        indices = np.concatenate(rows, dtype=np.intp)
        return (np.concatenate(distances), indices) if return_distance else indices

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_members")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.metric != "precomputed"
        tags.input_tags.pairwise = self.metric == "precomputed"  # So that cross-validation splits the columns too.
        return tags

    def _default_neighbours(self) -> int:
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        """Return the parameters as a study's options. The default metric counts as not given, so `p` can choose one."""
        return dict(self.get_params(deep=False)) | ({"metric": None} if self.metric == "euclidean" else {})

    def _refuse_ignored(self, settings: StudyOptions, **unchanged: Any) -> None:
        """Refuse a parameter that cannot take effect. `unchanged` has the defaults that are not a study's."""
        changed = changed_options(settings, Running.parse({"device": self.device}))
        given = {name: value for name, value in changed.items() if name not in unchanged or value != unchanged[name]}
        refuse_ignored([Setup("sweep", dict(settings), given, classes=len(self._train.class_names))])

    def _read_training(self, X: Any, least_rows: int) -> tuple[Array, Columns]:
        """Return the features of `fit`. An earlier fit is dropped first, so that a failed one leaves no mixture."""
        self.__dict__.pop("_members", None)
        self._derived, self._not_features = _Derived(), non_features(X)
        rows = self._validate(X, reset=True, ensure_min_samples=least_rows)
        values, columns = encode_features(rows, keep_values=self.keep_values)
        if not isinstance(rows, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            columns = replace(columns, numeric=tuple(self.feature_names_in_))
        if self.metric == "euclidean":  # A parameter does not show whether it was given, so minkowski is the way out.
            row = np.arange(len(values))
            refuse_as_features(Examples("X", values, columns, row, row, np.empty(0), "y"), "minkowski")
        return values, replace(columns, tabular=bool(columns.nominal) or self.missing == "max")

    def _read_batch(self, X: Any) -> Examples:
        values, columns = encode_features(self._validate(X, reset=False), like=self._train.columns)
        m = len(values)
        return replace(self._train, values=values, columns=columns, row=np.arange(m), label=np.full(m, -1, np.int32))

    def _validate(self, X: Any, **checks: Any) -> Any:
        """Apply scikit-learn's checks. Numbers alone become an array, and anything else a DataFrame.

        So it does not matter which container a pipeline or an ensemble has put the values in.
        """
        X = to_pandas(X)
        if isinstance(X, list | tuple):  # NumPy would turn the numbers of a mixed list into text.
            X = np.array(X, object) if (array := np.asarray(X)).dtype.kind == "U" else array
        if isinstance(X, np.ndarray):
            refuse_raw_bytes(X.dtype, "X")
            if X.dtype.kind in "OU" and X.ndim == 2 and any(isinstance(cell, str) for cell in X.flat):
                X = pd.DataFrame(X).infer_objects()
        if isinstance(X, pd.DataFrame):
            X = X.drop(columns=list(self._not_features), errors="ignore") if self._not_features else X
            is_plain = all(dtype.kind in NUMBER_KINDS and not isinstance(dtype, pd.SparseDtype) for dtype in X.dtypes)
            if not is_plain or (not checks["reset"] and self._train.columns.kinds):
                return validate_data(self, X, skip_check_array=True, reset=checks["reset"])
        return validate_data(
            self,
            X.astype(np.float32) if type(X) is np.ndarray and X.dtype == bool else X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32, np.float16],
            ensure_all_finite="allow-nan",
            **checks,
        )

    def _prepare(self, settings: StudyOptions, **roles: Array) -> StudyData:
        """Check and profile the training rows, and keep that as the data of the first member."""
        data = StudyData(self._train.with_roles(**roles), None, settings, Origin())
        return self._derived.get(("data", 0), lambda: data)

    def _data(self, member: int) -> StudyData:
        settings = self._members[member]
        return self._derived.get(("data", member), lambda: StudyData(self._train, None, settings, Origin(), quiet=True))

    def _budget(self) -> Budget:
        return local_budget(Running.parse({"device": self.device, "workers": self.workers}))

    def _is_small(self, member: int, batch: Examples) -> bool:
        multiplications = len(batch) * len(self._train) * (self._data(member).width + 64)
        return len(batch) <= LEAST_BLOCK or multiplications <= SMALL_SEARCH

    def _search(
        self, member: int, batch: Examples | None, depth: int, reduce: Callable[[Array, Neighbours], T]
    ) -> list[T]:
        """Return `reduce(positions, their neighbours)` for consecutive blocks of a batch, searched on threads.

        Without a batch, each training row is searched for among the others.
        """
        data, budget = self._data(member), self._budget()
        examples = data.like_training(batch) if batch else data.train
        index, rows, m = (
            self._index(member, examples, budget, depth),
            NumberedRows(examples.values, examples.row),
            len(examples),
        )

        def search_block(positions: Array) -> list[T]:
            queries = rows.points(positions, index.metric, None if batch else positions)
            parts = expand_rest_label(index.search(queries, depth), index.labels, index.rows, queries.group)
            return [reduce(positions[part], neighbours) for part, neighbours in parts]

        size = budget.block_rows(m, 8 * data.width + 40 * depth + 8 * data.classes + 96, 1.0, 2, LEAST_BLOCK)
        if size == m or self._is_small(member, examples):
            with one_blas_thread() if m > FEW_QUERIES else nullcontext():
                return search_block(np.arange(m))
        blocks = [np.arange(start, min(start + size, m)) for start in range(0, m, size)]
        with one_blas_thread(), ThreadPoolExecutor(budget.threads, "everyk") as pool:
            return [part for block in pool.map(one_blas_thread()(search_block), blocks) for part in block]

    def _index(self, member: int, batch: Examples, budget: Budget, depth: int) -> Index:
        """Return the index for a batch, which is built when the first batch of its kind comes.

        A batch can change how rows are compared: by having missing values where the training rows have none, or by
        being float64 where they are float32.
        """
        data, train, usual = self._data(member), self._train, self._data(member).metric_options
        has_missing, compact = (
            _check_batch(batch, data.refuses_empty) or usual.has_missing,
            usual.compact and batch.values.dtype.itemsize <= 4,
        )
        metric = data.metric
        if (has_missing, compact) != (usual.has_missing, usual.compact):
            options = replace(usual, has_missing=has_missing, compact=compact)
            metric = self._derived.get(("metric", member, has_missing, compact), lambda: data.fit(options))

        def build() -> Index:
            data.note_device(budget.device)
            with_rest = data.sparse and train.label_count > MANY_LABELS
            labels = (TieLabels.with_rest if with_rest else TieLabels)(train.label, train.label_count)
            source, rows = NumberedRows(data.train.values, train.row), np.arange(len(train), dtype=np.int32)
            index = Index(TaskInputs(budget, {}), source, metric, rows, labels, collapse=data.many_duplicates)
            with one_blas_thread():
                return index.prebuilt(USUAL_BATCH, depth)

        # Metrics that differ only in what they would impute share a searcher, as then no training row lacks a value.
        index = self._derived.get(("index", member, metric.has_missing, metric.dtype.name, budget.device), build)
        if index.built is None:  # It is too large to keep, and is searched a slab at a time within today's budget.
            index = replace(index, cache=TaskInputs(budget, {}))
        return index if index.metric is metric else replace(index, metric=metric)


class SweepingEstimator(NeighboursEstimator):
    """The base of the classifier and the regressor, which choose their settings by a sweep or a tuning."""

    scoring: str
    scratch: Location | None
    tune: bool
    _members: Sequence[Sweep]

    def _options(self) -> dict[str, Any]:
        """Return the parameters under the names of a sweep's options."""
        if self.scoring is not None and canonical_score(self.scoring) not in tuple(SCORES):
            raise EverykError(f"scoring: {self.scoring!r} is unknown. {suggest(str(self.scoring), SCORES)}")
        if not isinstance(self.tune, bool | np.bool_):
            raise EverykError(
                "tune takes True or False. To use a finished tuning, give it to everyk.predict as from_, or take the "
                "parameters from everyk.tables.winner."
            )
        return super()._options() | {"score": self.scoring}

    def _choose(self, settings: Sweep, best: Callable[[xr.Dataset], Choice], X: Any, groups: Any) -> None:
        """Sweep the training rows, and keep the k and rule that `best` finds in the result.

        The `groups`, and the roles that `X` remembers, decide who votes in that sweep. Every row votes for a new one.
        """
        for name in ("sweep_", "tuning_"):
            self.__dict__.pop(name, None)
        self._refuse_ignored(settings)
        roles = dict(with_remembered_roles(self._train, X, groups).roles)
        if self.tune:
            self._tune(settings, roles)
            return
        settings = self._with_best_scale(settings, best, roles)
        self.sweep_ = self._sweep(self._prepare(settings, **roles), settings)
        self.k_, self.rule_, _ = best(self.sweep_)
        rule = settings.rules[settings.rules.index(self.rule_)]  # A user's own rule carries its function.
        self._members = [settings.model_copy(update={"k": (self.k_,), "rules": (rule,)})]

    def _with_best_scale(self, settings: Sweep, best: Callable[[xr.Dataset], Choice], roles: dict[str, Array]) -> Sweep:
        """Resolve `scale="auto"`, by a sweep under each scale that is worth trying."""
        scales, sample = scale_trials(self._train.with_roles(**roles), settings)
        trials = [settings.model_copy(update={"scale": scale}) for scale in scales]
        if len(trials) == 1:
            return trials[0]

        def merit(trial: Sweep) -> float:
            return best(self._sweep(StudyData(sample, None, trial, Origin(), quiet=True), trial)).merit

        chosen = max(trials, key=merit)
        log.info("Of the scales %s, %s scores best. %s fixes one.", ", ".join(scales), chosen.scale, option("scale"))
        return chosen

    def _tune(self, settings: Sweep, roles: dict[str, Array]) -> None:
        """Run a tuning, which searches whatever the parameters leave at its default."""
        defaults = dict(Sweep.parse({}))
        tuning = Tune.parse({name: value for name, value in settings if value != defaults.get(name)})
        data = StudyData(self._train.with_roles(**roles), None, tuning, Origin())
        keep_copies_apart(data, tuning, self._running())
        if tuning.balances:
            settings = settings.model_copy(update={"class_weight": "balanced"})
        self.tuning_ = self._run(TuneStudy(data, tuning, voting=settings))
        winner, *_ = self._members = member_settings(self.tuning_, settings, {})
        assert winner.k is not None
        self.k_, self.rule_ = winner.k[0], winner.rules[0]

    def _answer(self, X: Any, variable: str, vote: Callable[[Votes, Array, Voters], Array]) -> Array:
        """Return the members' mean answer for each row of `X`, or the `_prior` for a row without any feature.

        On threads that is `vote(votes, positions, their voters)`, and on a cluster the `variable` of a prediction.
        """
        batch = self._read_batch(X)
        answers = blend_answers([self._answer_by(at, batch, variable, vote) for at in range(len(self._members))])
        if self.missing != "category" and len(blank := blank_rows(batch.values)):
            log.info("New rows without any feature, for which all training rows vote alike: %d.", len(blank))
            answers[blank] = self._prior()
        return answers

    def _prior(self) -> Array | float:
        """Return the answer for a row of which nothing is known. scikit-learn has no way to give none."""
        raise NotImplementedError

    def _answer_by(
        self, member: int, batch: Examples, variable: str, vote: Callable[[Votes, Array, Voters], Array]
    ) -> Array:
        settings = self._members[member]
        assert settings.k is not None
        # Even a small batch goes to a cluster for its GPUs, since this machine may have none.
        if (self.device == "cuda" or not self._is_small(member, batch)) and uses_cluster(self._running()):
            data = StudyData(replace(self._train, columns=batch.columns), batch, settings, Origin(), quiet=True)
            return np.asarray(self._run(PredictStudy(data, settings))[variable])
        votes = Votes.of(self._data(member), settings, settings.k, settings.rules)

        def reduce(positions: Array, neighbours: Neighbours) -> Array:
            return vote(votes, positions, votes.voters(neighbours, self._train.label))

        return np.concatenate(self._search(member, batch, votes.depth, reduce))

    def _default_neighbours(self) -> int:
        return self.k_

    def _sweep(self, data: StudyData, settings: Sweep) -> xr.Dataset:
        keep_copies_apart(data, settings, self._running())
        return self._run(SweepStudy(data, settings))

    def _run(self, study: Study) -> xr.Dataset:
        return execute([(study, None)], self._running())[0]

    def _running(self) -> Running:
        return Running.parse({"device": self.device, "workers": self.workers, "scratch": self.scratch})


def checked_count(n_neighbors: Any) -> int:
    if not isinstance(n_neighbors, Integral) or isinstance(n_neighbors, bool) or int(n_neighbors) < 1:
        raise EverykError(f"n_neighbors: {n_neighbors!r} is not a number of neighbours. Give a whole number from 1.")
    return int(n_neighbors)


def _check_batch(batch: Examples, refuses_empty: bool) -> bool:
    """Refuse the values that a study would refuse, and tell whether the batch has missing values."""
    if isinstance(batch.values, SparseRows):
        check_sparse_values(batch, refuses_empty)
        return bool(np.isnan(batch.values.value).any())

    def is_plain(rows: Array) -> bool:  # This is much quicker than a profile, which finds and names the fault.
        is_bounded = -LARGEST <= float(rows.min()) <= float(rows.max()) <= LARGEST
        return is_bounded and not (refuses_empty and not rows.any(axis=1).all())

    return not all(map(is_plain, pieces(batch.values))) and Profile.of(batch, refuses_empty).has_missing
