"""What the scikit-learn estimators share: reading rows, keeping an index of them, and `kneighbors`."""

import logging
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from everyk.api.kept_index import KeptIndex
from everyk.arrays import Array
from everyk.data import Columns, Examples, encode_features
from everyk.data.matrices import blank_rows, blank_warning
from everyk.data.readers.memory import NUMBER_KINDS, refuse_raw_bytes, to_pandas
from everyk.data.roles import remembered_roles
from everyk.errors import EverykError
from everyk.execution.schedulers import local_budget
from everyk.options.running import Running
from everyk.options.studies import StudyOptions
from everyk.search.budget import Budget
from everyk.search.neighbours import Neighbours
from everyk.studies.base.input_warnings import auto_scale_warnings
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.study_examples import Origin

log = logging.getLogger("everyk")


class NeighboursEstimator(BaseEstimator):  # type: ignore[misc]
    """`fit` sets `_train`, `_chosen` and `_kept`. The index is built at the first search, and is never pickled."""

    metric: str
    weights: Any = None  # For models that were pickled without them.
    device: str = "cpu"  # For models that were pickled without one.
    workers: int | None
    _train: Examples
    _chosen: StudyOptions
    _kept: KeptIndex
    _not_features: tuple[str, ...] = ()
    """The columns of the training frame to which `load` gave another role."""

    @property
    def scale_(self) -> str:
        """The scaling in use, which tells what `auto` came to."""
        return self._kept.data.scale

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
        depth = checked_count(self._usual_depth() if n_neighbors is None else n_neighbors)
        batch = None if X is None else self._batch(X)
        if depth > (most := len(self._train) - (batch is None)):
            raise EverykError(
                f"n_neighbors: {depth} neighbours are needed, but only {most} of the n_samples_fit = "
                f"{len(self._train)} training rows can be a row's neighbours. Ask for fewer."
            )

        def listed(asked: Array, found: Neighbours) -> tuple[Array, Array]:
            return found.distance, found.row

        distances, rows = zip(*self._kept.search(batch, depth, self._budget(), listed), strict=True)
        indices = np.concatenate(rows, dtype=np.intp)
        return (np.concatenate(distances), indices) if return_distance else indices

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_kept")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.metric != "precomputed"
        tags.input_tags.pairwise = self.metric == "precomputed"  # So that cross-validation splits the columns too.
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_kept"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_chosen" in state:
            self._kept = KeptIndex(self._train, self._chosen)

    def _usual_depth(self) -> int:
        raise NotImplementedError

    def _training(self, X: Any, least_rows: int) -> tuple[Array, Columns]:
        """The features of `fit`. What an earlier fit left is dropped first, so that a failed one leaves no mixture."""
        for name in ("_kept", "_chosen"):
            self.__dict__.pop(name, None)
        self._not_features = tuple(remembered_roles(X).values())
        return encode_features(self._checked(X, reset=True, ensure_min_samples=least_rows))

    def _study_data(self, settings: StudyOptions, **roles: Any) -> StudyData:
        """Of `_train`, with these further fields of its `Examples`."""
        data = StudyData(self._train.with_roles(**roles), None, settings, Origin())
        for warning in auto_scale_warnings(data, settings):
            data.note(warning, logging.WARNING)
        return data

    def _batch(self, X: Any) -> Examples:
        train = self._train
        values, columns = encode_features(self._checked(X, reset=False), like=train.columns)
        m = len(values)
        if len(blank := blank_rows(values)):
            log.warning("%s", blank_warning(blank, m, "new rows"))
        return replace(train, values=values, columns=columns, row=np.arange(m), label=np.full(m, -1, np.int32))

    def _checked(self, X: Any, **checks: Any) -> Any:
        is_table = isinstance(X, pd.DataFrame)
        if isinstance(X, np.ndarray):
            refuse_raw_bytes(X.dtype, "X")
        elif not is_table and isinstance(X := to_pandas(X), pd.DataFrame):
            is_table = any(dtype.kind not in NUMBER_KINDS for dtype in X.dtypes)  # Numbers alone count as an array.
        if is_table:
            X = X.drop(columns=list(self._not_features), errors="ignore") if self._not_features else X
            return validate_data(self, X, skip_check_array=True, reset=checks["reset"])
        return validate_data(
            self,
            X.astype(np.float32) if type(X) is np.ndarray and X.dtype == bool else X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32, np.float16],
            ensure_all_finite="allow-nan",
            **checks,
        )

    def _budget(self) -> Budget:
        return local_budget(Running.parse({"device": self.device, "workers": self.workers}))


def checked_count(n_neighbors: Any) -> int:
    if not isinstance(n_neighbors, Integral) or isinstance(n_neighbors, bool) or int(n_neighbors) < 1:
        raise EverykError(f"n_neighbors: {n_neighbors!r} is not a number of neighbours. Give a whole number from 1.")
    return int(n_neighbors)
