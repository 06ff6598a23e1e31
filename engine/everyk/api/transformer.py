"""A scikit-learn transformer of rows into their exact neighbour graph."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from everyk.api.estimator import NeighboursEstimator, checked_count, checked_mode
from everyk.data.preparation import with_found_roles
from everyk.errors import EverykError
from everyk.options import ByColumn
from everyk.options.studies import StudyOptions
from everyk.studies.predict.fitting import Fitting, fit_model
from everyk.studies.sweep import Sweep


class NeighboursTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighboursEstimator):  # type: ignore[misc]
    """Rows as a sparse graph of their nearest training rows, like scikit-learn's `KNeighborsTransformer`.

    It takes arrays, and DataFrames with nominal columns and missing values.

    Parameters
    ----------
    n_neighbors : int, default 5
        Entries in each row of the graph. The mode `distance` has one more, since a training row finds itself.
    mode : {"distance", "connectivity"}, default "distance"
        Whether the entries are distances or ones.
    metric, p, scale, weights, missing, empty_rows, keep_values
        As for `everyk.sweep`, but by default numbers are not scaled, as in scikit-learn. `p=1` is Manhattan distance.
    device : {"cpu", "cuda", "auto"}, default "cpu"
        Where shortlists are made. A GPU needs the extra `gpu`, and changes no result.
    workers, n_jobs : int, optional
        Threads. By default, or with -1, one for each core.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_, feature_names_in_
        As everywhere in scikit-learn.

    Examples
    --------
    >>> import everyk
    >>> graph = everyk.NeighboursTransformer(n_neighbors=1).fit_transform([[0], [1], [5]])
    >>> graph.toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    n_neighbors: int
    mode: str

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        p: float = 2,
        scale: str = "none",
        weights: ByColumn | None = None,
        missing: str = "impute",
        empty_rows: str = "refuse",
        keep_values: Any = (),
        device: str = "cpu",
        workers: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows of `X`, a DataFrame or an array of shape (n, d), and learn their scaling.

        Identifiers that are found in a DataFrame are no features. `y` is ignored.
        """
        self._entries()
        settings = StudyOptions.parse(self._options())
        train = self._read_training(with_found_roles(X, None), least_rows=1)
        self._refuse_ignored(settings, classes=1, scale="none")
        self._n_features_out = n = len(train)
        # Its model has one class and one vote, and is asked only for neighbours.
        train = replace(train, label=np.zeros(n, np.int32), class_names=np.zeros(1, int))
        fitting = Fitting(Sweep.parse(self._options() | {"k": 1, "rules": "majority"}), self._running())
        self._model, _ = fit_model(train, fitting)
        return self

    def transform(self, X: Any) -> csr_matrix | csr_array:
        """Return the (m, n) CSR graph of the m rows of `X`. A row's entries rise by distance, and a 0 is kept."""
        check_is_fitted(self)
        if X is None:
            raise EverykError("transform needs rows. For the training rows' own neighbours, call kneighbors().")
        return self.kneighbors_graph(X, self._entries(), self.mode)

    def _entries(self) -> int:
        return checked_count(self.n_neighbors) + (checked_mode(self.mode) == "distance")

    def _default_neighbours(self) -> int:
        return self.n_neighbors
