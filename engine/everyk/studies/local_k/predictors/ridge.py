"""Ridge regression on a polynomial of degree 1 or 2, for many targets and penalties from one factorisation."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors.basis import product

MAX_ORDER = 1_500
"""The largest matrix to factorise: a fit has at most this many terms, or at most this many rows."""


@dataclass(frozen=True)
class Polynomial:
    constant: float
    linear: Array
    square: Array | None = None

    def __call__(self, x: Array) -> Array:
        slope = self.linear if self.square is None else self.linear + product(x, self.square)
        return np.asarray(self.constant + product(x * slope, np.ones((x.shape[1], 1)))[:, 0])


def n_terms(width: int, degree: int) -> int:
    return width if degree == 1 else width * (width + 3) // 2


@dataclass(frozen=True)
class Ridge:
    """The eigenvectors and eigenvalues of the rows' centred kernel, x.y for degree 1 and x.y + (x.y)^2 for degree 2.

    The constant term is not penalised. Targets have one fit a row, and penalties are a column to match.
    """

    x: Array
    degree: int
    vectors: Array
    values: Array

    @classmethod
    def of(cls, x: Array, degree: int) -> "Ridge":
        """Factorise in the primal or the dual, whichever is smaller. `x` is centred."""
        if n_terms(x.shape[1], degree) < len(x):
            terms = x
            if degree == 2:
                i, j = np.triu_indices(x.shape[1])
                products = x[:, i] * x[:, j] * np.where(i == j, 1, np.sqrt(2))
                terms = np.hstack([x, products - products.mean(axis=0)])
            values, axes = _spectrum(terms.T @ terms)
            return cls(x, degree, terms @ (axes / np.sqrt(values)), values)
        gram = x @ x.T
        if degree == 2:
            gram += gram**2
        gram -= gram.mean(axis=0)
        values, vectors = _spectrum(gram - gram.mean(axis=1, keepdims=True))
        return cls(x, degree, vectors, values)

    @property
    def penalties(self) -> Array:
        """The candidates, from a nearly constant fit to nearly plain least squares."""
        return np.asarray(self.values.sum() * np.logspace(2, -6, 9)[:, None])

    def fitted(self, targets: Array, penalties: Array) -> Array:
        mean = targets.mean(axis=-1, keepdims=True)
        return np.asarray(mean + ((targets - mean) @ self.vectors * self._kept(penalties)) @ self.vectors.T)

    def left_out(self, targets: Array, penalties: Array) -> Array:
        """Each row's value under the fit to all other rows."""
        leverage = 1 / len(self.x) + self._kept(penalties) @ (self.vectors**2).T
        return np.asarray((self.fitted(targets, penalties) - leverage * targets) / (1 - leverage))

    def solve(self, target: Array, penalty: float) -> Polynomial:
        dual = self.vectors @ ((target - target.mean()) @ self.vectors / (self.values + penalty))
        if self.degree == 1:
            return Polynomial(target.mean(), dual @ self.x)
        square = (self.x.T * dual) @ self.x
        return Polynomial(target.mean() - np.vdot(self.x @ square, self.x) / len(self.x), dual @ self.x, square)

    def _kept(self, penalties: Array) -> Array:
        return np.asarray(self.values / (self.values + penalties))


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues that are more than rounding error, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    real = values > 1e-11 * values[-1]
    return values[real], vectors[:, real]
