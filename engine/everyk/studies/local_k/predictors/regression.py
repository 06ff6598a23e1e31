"""k as a polynomial of the columns, or as a quotient of two."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors import fixed
from everyk.studies.local_k.predictors.basis import Basis
from everyk.studies.local_k.predictors.ridge import MAX_ORDER, Polynomial, Ridge, n_terms
from everyk.studies.local_k.predictors.targets import Targets, snap
from everyk.studies.local_k.predictors.types import Choice, MetaFeatures, Model, Training

ROUNDS = 20
STEPS = 60
FLOOR = 0.05
"""The least value of a denominator, which is 1 at the mean row. It keeps a quotient from having a pole."""


@dataclass(frozen=True)
class Regression:
    basis: Basis
    numerator: Polynomial
    denominator: Polynomial | None = None

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        x = self.basis(rows)
        divisor = 1 if self.denominator is None else np.maximum(self.denominator(x), FLOOR)
        return Choice(snap(training.k, self.numerator(x) / divisor))


def fit_smallest(training: Training, degree: int) -> Model:
    """Least squares on the smallest good k, under the penalty with the least leave-one-out error."""
    targets, basis = _prepare(training, degree)
    if not len(basis):
        return fixed.fit(training)
    ridge, target = Ridge.of(basis(targets.rows), degree), targets.k[targets.smallest].astype(np.float64)
    errors = ((ridge.left_out(target, ridge.penalties) - target) ** 2).sum(axis=1)
    return Regression(basis, ridge.solve(target, ridge.penalties[errors.argmin(), 0]))


def fit_set(training: Training, degree: int) -> Model:
    """Least squares on each row's nearest good k."""
    targets, basis = _prepare(training, degree)
    if not len(basis):
        return fixed.fit(training)
    ridge = Ridge.of(basis(targets.rows), degree)
    return Regression(basis, ridge.solve(*_alternate(ridge, targets)))


def fit_rational(training: Training) -> Model:
    """A quotient of two linear polynomials, by descent from the fit of `set-linear` and under its penalty."""
    from scipy.optimize import minimize

    targets, basis = _prepare(training, 1)
    if not len(basis):
        return fixed.fit(training)
    x = basis(targets.rows)
    ridge = Ridge.of(x, 1)
    aim, penalty = _alternate(ridge, targets)
    line = ridge.solve(aim, penalty)
    # In these units a step in any weight changes the loss about equally, which the descent needs to be quick.
    spread, level = np.sqrt((x**2).sum(axis=0) + penalty), np.sqrt(np.mean(aim**2))
    unit = np.r_[np.sqrt(len(x)), spread, spread * level]

    def loss(weights: Array) -> tuple[float, Array]:
        constant, upper, lower = np.split(weights / unit, [1, 1 + len(basis)])
        divisor = np.maximum(1 + x @ lower, FLOOR)
        values = (constant + x @ upper) / divisor
        miss = values - targets.nearest(values)
        pull = miss / divisor
        ridged = penalty * np.r_[0, upper, level**2 * lower]
        slope = np.r_[pull.sum(), pull @ x, -(pull * values * (divisor > FLOOR)) @ x] + ridged
        return miss @ miss + ridged @ (weights / unit), 2 * slope / unit

    start = np.r_[line.constant, line.linear, np.zeros(len(basis))] * unit
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxfun": STEPS, "ftol": 1e-6}).x
    constant, upper, lower = np.split(found / unit, [1, 1 + len(basis)])
    return Regression(basis, Polynomial(constant[0], upper), Polynomial(1.0, lower))


def _prepare(training: Training, degree: int) -> tuple[Targets, Basis]:
    targets = Targets.of(training)
    basis = Basis.of(targets.rows)
    if min(n_terms(len(basis), degree), len(targets.rows)) > MAX_ORDER:
        targets = Targets.of(training, limit=MAX_ORDER)
        basis = Basis.of(targets.rows)
    return targets, basis


def _alternate(ridge: Ridge, targets: Targets) -> tuple[Array, float]:
    """The good k that each row should aim at, and the penalty.

    Fitting to the aims, then aiming at the good k nearest to the fit, never raises the penalised loss. That loss has
    many local minima, so each penalty runs from three starts, and the leave-one-out loss picks among all the runs.
    """
    k, good = targets.k.astype(np.float64), targets.good
    starts = [np.full(len(good), k[good.sum(axis=0).argmax()]), good @ k / good.sum(axis=1), k[targets.smallest]]
    penalties = np.repeat(ridge.penalties, len(starts), axis=0)
    aims = np.tile(targets.nearest(np.array(starts)), (len(ridge.penalties), 1))
    moving = np.arange(len(aims))
    for _ in range(ROUNDS):
        before = aims[moving]
        aims[moving] = targets.nearest(ridge.fitted(before, penalties[moving]))
        moving = moving[(aims[moving] != before).any(axis=1)]
    values = ridge.left_out(aims, penalties)
    winner = ((values - targets.nearest(values)) ** 2).sum(axis=1).argmin()
    return aims[winner], penalties[winner, 0]
