"""The predictors that compute k from a row's columns: as a polynomial, a quotient of two, or an evolved formula.

Each turns rows into numeric vectors with a `Basis`, and rounds its output to the nearest of the study's values of k.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.studies.local_k.predictors.contract import Choice, MetaFeatures, Model, Targets, Training, fit_fixed

MAX_BASIS_COLUMNS = 200
"""The most numeric columns that a basis keeps, and the most categories."""
MAX_ORDER = 1_500
"""The largest matrix to factorise: a fit has at most this many terms, or at most this many rows."""
ALTERNATIONS = 20
"""The rounds of fitting to each row's nearest good k, and then finding that k anew."""
MAX_EVALUATIONS = 60
"""How often the descent of `set-rational` may evaluate its loss."""
MIN_DENOMINATOR = 0.05
"""The least value of a denominator, which is 1 at the mean row. It keeps a quotient from having a pole."""
MAX_GENETIC_ROWS = 2_000
GENETIC_SEARCH = {
    "population_size": 300,
    "generations": 10,
    "tournament_size": 7,
    "init_depth": (1, 4),
    # IEEE 754 rounds these exactly, so a row's value cannot depend on how NumPy vectorises its batch.
    "function_set": ("add", "sub", "mul", "div", "min", "max"),
    "p_crossover": 0.7,
    "p_subtree_mutation": 0.15,
    "p_hoist_mutation": 0.05,
    "p_point_mutation": 0.1,
    "p_point_replace": 0.2,
    "parsimony_coefficient": 0.001,
}


def fit_smallest(training: Training, degree: int) -> Model:
    """Fit a polynomial to each row's smallest good k, under the ridge penalty with the least leave-one-out error."""
    if not (problem := _Problem.of(training, degree)):
        return fit_fixed(training)
    ridge, target = problem.ridge, problem.targets.k[problem.targets.smallest].astype(np.float64)
    errors = ((ridge.leave_one_out(target, ridge.penalties) - target) ** 2).sum(axis=1)
    return Regression(problem.basis, ridge.solve(target, ridge.penalties[errors.argmin(), 0]))


def fit_set(training: Training, degree: int) -> Model:
    """Fit a polynomial to whichever of each row's good values of k is nearest to the polynomial."""
    if not (problem := _Problem.of(training, degree)):
        return fit_fixed(training)
    return Regression(problem.basis, problem.ridge.solve(*problem.aims))


def fit_rational(training: Training) -> Model:
    """Fit a quotient of two linear polynomials, by descent from the fit of `set-linear` and under its penalty."""
    from scipy.optimize import minimize

    if not (problem := _Problem.of(training, 1)):
        return fit_fixed(training)
    targets, basis, x, (aim, penalty) = problem.targets, problem.basis, problem.ridge.x, problem.aims
    line = problem.ridge.solve(aim, penalty)
    # In these units a step in any weight changes the loss about equally, which the descent needs to be quick.
    spread, typical_k = np.sqrt((x**2).sum(axis=0) + penalty), np.sqrt(np.mean(aim**2))
    unit = np.r_[np.sqrt(len(x)), spread, spread * typical_k]

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        constant, upper, lower = np.split(weights / unit, [1, 1 + len(basis)])
        divisor = np.maximum(1 + x @ lower, MIN_DENOMINATOR)
        values = (constant + x @ upper) / divisor
        residual = values - targets.nearest(values)
        pull = residual / divisor
        shrinkage = penalty * np.r_[0, upper, typical_k**2 * lower]
        gradient = np.r_[pull.sum(), pull @ x, -(pull * values * (divisor > MIN_DENOMINATOR)) @ x] + shrinkage
        return residual @ residual + shrinkage @ (weights / unit), 2 * gradient / unit

    start = np.r_[line.constant, line.linear, np.zeros(len(basis))] * unit
    limits = {"maxfun": MAX_EVALUATIONS, "ftol": 1e-6}
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits).x
    constant, upper, lower = np.split(best / unit, [1, 1 + len(basis)])
    return Regression(basis, Polynomial(constant[0], upper), Polynomial(1.0, lower))


def fit_genetic(training: Training) -> Model:
    """Evolve a formula for k by genetic programming, with gplearn."""
    from gplearn.fitness import make_fitness
    from gplearn.genetic import SymbolicRegressor

    targets, fixed, k = Targets.select(training, limit=MAX_GENETIC_ROWS), fit_fixed(training), training.k
    basis, fixed_k, n = Basis.fit(targets.rows), float(k[fixed.k_index]), len(targets.rows)
    if not len(basis):
        return fixed

    def loss(_target: Array, output: Array, _weight: Array) -> float:
        """Return the fraction of rows missed, plus the mean distance to a good k, which gives the search a slope."""
        # gplearn first tries the function on two made-up rows.
        values = _output_as_k(np.resize(output, n), fixed_k, k)
        missed = ~targets.good[np.arange(n), round_to_k(k, values)]
        return float(np.mean(missed * (1 + np.abs(values - targets.nearest(values)) / np.ptp(k))))

    search = SymbolicRegressor(
        metric=make_fitness(function=loss, greater_is_better=False, wrap=False),
        random_state=np.random.RandomState(np.random.PCG64(training.seed)),
        low_memory=True,
        **GENETIC_SEARCH,
    )
    with np.errstate(all="ignore"):
        program = search.fit(basis(targets.rows), np.zeros(n))._program
    program.metric = None  # It holds the training rows, and cannot be pickled.
    return Formula(basis, program, fixed_k)


@dataclass(frozen=True)
class Regression:
    """The model whose k is a polynomial of the columns, or a quotient of two."""

    basis: "Basis"
    numerator: "Polynomial"
    denominator: "Polynomial | None" = None

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        x = self.basis(rows)
        divisor = 1 if self.denominator is None else np.maximum(self.denominator(x), MIN_DENOMINATOR)
        return Choice(round_to_k(training.k, self.numerator(x) / divisor))


@dataclass(frozen=True)
class Formula:
    """The model whose k comes from a program that gplearn evolved."""

    basis: "Basis"
    program: Any
    fixed_k: float

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        with np.errstate(all="ignore"):
            output = self.program.execute(self.basis(rows))
            return Choice(round_to_k(training.k, _output_as_k(output, self.fixed_k, training.k)))


def round_to_k(k: Array, values: Array) -> Array:
    """Return the position of the k that is nearest to each value. Of two, it takes the smaller."""
    return np.asarray(np.searchsorted((k[:-1] + k[1:]) / 2, values))


def _output_as_k(output: Array, fixed_k: float, k: Array) -> Array:
    """Read a formula's output as a value of k: 0 is the k of `fixed`, and 1 is the whole range of k further."""
    return np.asarray(np.clip(fixed_k + np.ptp(k) * np.nan_to_num(output), k[0], k[-1]))


@dataclass(frozen=True)
class _Problem:
    """What the regressions of one degree have in common, which is most of their work."""

    targets: Targets
    basis: "Basis"
    ridge: "Ridge"

    @classmethod
    def of(cls, training: Training, degree: int) -> "_Problem | None":
        """Return None if no column varies. Fewer rows are taken if both they and the terms exceed `MAX_ORDER`."""
        if (cls, degree) not in training.shared:
            targets = Targets.select(training)
            basis = Basis.fit(targets.rows)
            if min(_count_terms(len(basis), degree), len(targets.rows)) > MAX_ORDER:
                targets = Targets.select(training, limit=MAX_ORDER)
                basis = Basis.fit(targets.rows)
            problem = cls(targets, basis, Ridge.factorise(basis(targets.rows), degree)) if len(basis) else None
            training.shared[cls, degree] = problem
        return training.shared[cls, degree]  # type: ignore[no-any-return]

    @cached_property
    def aims(self) -> tuple[Array, float]:
        """The good k that each row should aim at, and the penalty.

        Fitting to the aims, then aiming at the good k nearest to the fit, never raises the penalised loss. That loss
        has many local minima, so each penalty runs from three starts, and the leave-one-out loss picks among all runs.
        """
        ridge, targets, k, good = self.ridge, self.targets, self.targets.k.astype(np.float64), self.targets.good
        starts = [np.full(len(good), k[good.sum(axis=0).argmax()]), good @ k / good.sum(axis=1), k[targets.smallest]]
        penalties = np.repeat(ridge.penalties, len(starts), axis=0)
        aims = np.tile(targets.nearest(np.array(starts)), (len(ridge.penalties), 1))
        moving = np.arange(len(aims))
        for _ in range(ALTERNATIONS):
            before = aims[moving]
            aims[moving] = after = targets.nearest(ridge.fitted(before, penalties[moving]))
            if not len(moving := moving[(after != before).any(axis=1)]):
                break
        values = ridge.leave_one_out(aims, penalties)
        winner = ((values - targets.nearest(values)) ** 2).sum(axis=1).argmin()
        return aims[winner], penalties[winner, 0]


def regression_bytes(rows: int, columns: int, degree: int) -> int:
    """Return the memory of a regression on a basis of so many `columns`: copies of its terms, and of its fits."""
    terms = _count_terms(columns, degree)
    if min(terms, rows) > MAX_ORDER:
        return max(40 * MAX_ORDER**2, 32 * rows * columns)
    return 8 * (rows * (3 * min(terms, rows) + 2 * columns + 160) + 4 * min(terms, rows) ** 2)


@dataclass(frozen=True)
class Basis:
    """Turns rows into centred vectors of a limited length: numeric columns, then an indicator for each category."""

    numeric: Array
    """The numeric columns that are kept."""
    nominal: Array
    """The column of each indicator."""
    code: Array
    """The category of each indicator."""
    centre: Array | float = 0.0

    @classmethod
    def fit(cls, rows: MetaFeatures) -> "Basis":
        """Choose the columns and categories that vary most among `rows`. A category needs two rows."""
        tallies = [
            np.c_[np.full(len(codes), column), codes, counts]
            for column, (codes, counts) in enumerate(np.unique_counts(values) for values in rows.nominal.T)
        ]
        column, code, count = np.concatenate([np.empty((0, 3), np.int64), *tallies]).T
        categories = _most_varied((count > 1) * count * (len(rows) - count))
        # The mean of equal numbers can round, which would give a constant column some variance.
        numeric = _most_varied(rows.numeric.var(axis=0) * (np.ptp(rows.numeric, axis=0) > 0))
        uncentred = cls(numeric, column[categories], code[categories])
        return replace(uncentred, centre=uncentred(rows).mean(axis=0))

    def __len__(self) -> int:
        return len(self.numeric) + len(self.code)

    def __call__(self, rows: MetaFeatures) -> Array:
        # Two categories then lie 1 apart, as under the overlap metric.
        indicators = (rows.nominal[:, self.nominal] == self.code) * np.sqrt(0.5)
        return np.ascontiguousarray(np.hstack([rows.numeric[:, self.numeric], indicators]) - self.centre)


def _most_varied(variance: Array) -> Array:
    order = np.argsort(-variance, kind="stable")[:MAX_BASIS_COLUMNS]
    return np.sort(order[variance[order] > 0])


@dataclass(frozen=True)
class Polynomial:
    """The function `constant + x @ linear + x @ square @ x`."""

    constant: float
    linear: Array
    square: Array | None = None

    def __call__(self, x: Array) -> Array:
        slope = self.linear if self.square is None else self.linear + ordered_matmul(x, self.square)
        return np.asarray(self.constant + ordered_matmul(x * slope, np.ones((x.shape[1], 1)))[:, 0])


@kernel
def ordered_matmul(left: Array, right: Array) -> Array:
    """Return `left @ right`, summed in a fixed order. The last bits of BLAS's change with the number of rows."""
    out = np.zeros((left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for j in range(left.shape[1]):
            for column in range(right.shape[1]):
                out[i, column] += left[i, j] * right[j, column]
    return out


@dataclass(frozen=True)
class Ridge:
    """Ridge regression on a polynomial of degree 1 or 2, for many targets and penalties from one factorisation.

    It holds the eigenvectors and eigenvalues of the rows' centred kernel: x.y for degree 1, and x.y + (x.y)^2 for
    degree 2. The constant term is not penalised. Each row of `targets` is one fit, and `penalties` a column to match.
    """

    x: Array
    degree: int
    vectors: Array
    values: Array
    operator: Any
    """`vectors`, or an operator that multiplies like them and is quicker."""

    @classmethod
    def factorise(cls, x: Array, degree: int) -> "Ridge":
        """Factorise in the primal or the dual, whichever is smaller. `x` must be centred."""
        if _count_terms(x.shape[1], degree) < len(x):
            terms = x
            if degree == 2:
                i, j = np.triu_indices(x.shape[1])
                products = x[:, i] * x[:, j] * np.where(i == j, 1, np.sqrt(2))
                terms = np.hstack([x, products - products.mean(axis=0)])
            values, axes = _spectrum(terms.T @ terms)
            axes = axes / np.sqrt(values)
            vectors = terms @ axes
            return cls(x, degree, vectors, values, (degree == 1 and _sparse_product(x, axes)) or vectors)
        gram = x @ x.T
        if degree == 2:
            gram += gram**2
        gram -= gram.mean(axis=0)
        values, vectors = _spectrum(gram - gram.mean(axis=1, keepdims=True))
        return cls(x, degree, vectors, values, vectors)

    @property
    def penalties(self) -> Array:
        """The penalties to try, from one that gives a nearly constant fit to nearly plain least squares."""
        return np.asarray(self.values.sum() * np.logspace(2, -6, 9)[:, None])

    def fitted(self, targets: Array, penalties: Array) -> Array:
        """Return each row's value under the fit to all rows."""
        mean = targets.mean(axis=-1, keepdims=True)
        return np.asarray(mean + ((targets - mean) @ self.operator * self._shrinkage(penalties)) @ self.operator.T)

    def leave_one_out(self, targets: Array, penalties: Array) -> Array:
        """Return each row's value under the fit to all other rows."""
        leverage = 1 / len(self.x) + self._shrinkage(penalties) @ (self.vectors**2).T
        return np.asarray((self.fitted(targets, penalties) - leverage * targets) / (1 - leverage))

    def solve(self, target: Array, penalty: float) -> Polynomial:
        """Return the polynomial that fits one target under one penalty."""
        dual = self.vectors @ ((target - target.mean()) @ self.vectors / (self.values + penalty))
        if self.degree == 1:
            return Polynomial(target.mean(), dual @ self.x)
        square = (self.x.T * dual) @ self.x
        return Polynomial(target.mean() - np.vdot(self.x @ square, self.x) / len(self.x), dual @ self.x, square)

    def _shrinkage(self, penalties: Array) -> Array:
        return np.asarray(self.values / (self.values + penalties))


def _sparse_product(x: Array, axes: Array) -> Any:
    """Return `x @ axes` as an operator, if nine values of `x` in ten are their column's least, as indicators are."""
    from scipy.sparse.linalg import aslinearoperator

    least = x.min(axis=0)
    if 10 * len(at := np.flatnonzero(x != least)) > x.size:
        return None
    row, column = np.divmod(at, x.shape[1])
    above = csr_array((x.ravel()[at] - least[column], (row, column)), x.shape)
    with_ones = hstack([above, np.ones((len(x), 1))], format="csr")
    return aslinearoperator(with_ones) @ aslinearoperator(np.vstack([axes, least @ axes]))


def _count_terms(columns: int, degree: int) -> int:
    return columns if degree == 1 else columns * (columns + 3) // 2


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues that are more than rounding error, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    significant = values > 1e-11 * values[-1]
    return values[significant], vectors[:, significant]
