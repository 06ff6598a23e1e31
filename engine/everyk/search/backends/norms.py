"""How the float32 differences of two rows make an estimate, under each norm, and how large it can be.

A norm is a type of its own, so that a kernel is compiled only for the norms that it meets.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.minkowski import Minkowski
from everyk.search.backends.panels import ROUNDOFF, difference_bound, summing_error
from everyk.simd.lanes import Lanes, larger, multiply_add, spread
from everyk.simd.powers import LEAST, SHIFT, power_error, raised

NORMS = ("l1", "l2", "max", "power")
_SLACK = np.float32(2 * ROUNDOFF)


class Sum(NamedTuple):
    degree: float
    """An estimate grows as this power of the distance."""
    squared: bool


class Largest(NamedTuple):
    degree: float = 1.0


class Powers(NamedTuple):
    degree: float


Norm = Sum | Largest | Powers


def norm_of(metric: FittedMetric) -> Norm:
    if (norm := metric.definition.norm) == "power":
        assert isinstance(metric, Minkowski)
        return Powers(metric.p)
    return Largest() if norm == "max" else Sum(2.0, squared=True) if norm == "l2" else Sum(1.0, squared=False)


def norm_bound(metric: FittedMetric, length: Array, radius: Array) -> Array:
    """A bound on the estimate of any pair within the exact distance `radius`. `length` is as a `Panel` has it.

    Under `Largest` it is that of a sum, since no value of a row is larger than the sum of their magnitudes.

    Below p = 1 a power would blow up the rounding of the rows. So under `Powers`, each difference first loses
    2 ROUNDOFF times the magnitudes of both values: one for their rounding, and one for the subtraction. It is then at
    most the true difference, but for a last rounding. What is left is the error of each power, and of their sum.
    """
    if not isinstance(norm := norm_of(metric), Powers):
        return difference_bound(metric, length, radius)
    with np.errstate(over="ignore"):
        summed = 2.0**SHIFT * (metric.in_norm(radius) * (1 + 2 * ROUNDOFF)) ** norm.degree
        least = metric.n_columns * 2.0**LEAST
        return np.asarray((summed + least) * (1 + power_error(norm.degree)) * (1 + summing_error(metric.n_columns)))


def added(norm: Norm, estimate: Any, x: Any, y: Any) -> Any:
    """In a kernel: an estimate, after a further column in which the rows have x and y. All are numbers, or vectors."""
    raise NotImplementedError


@overload(added, jit_options={"forceinline": True, "error_model": "numpy"}, strict=False)  # type: ignore[untyped-decorator]
def _added(norm: Any, estimate: Any, x: Any, y: Any) -> Any:
    of_vectors, of_numbers = {
        Sum: (
            lambda norm, estimate, x, y: (
                multiply_add(x - y, x - y, estimate) if norm.squared else estimate + abs(x - y)
            ),
            lambda norm, estimate, x, y: estimate + ((x - y) * (x - y) if norm.squared else abs(x - y)),
        ),
        Largest: (lambda norm, estimate, x, y: larger(estimate, abs(x - y)),) * 2,
        Powers: (
            lambda norm, estimate, x, y: (
                estimate
                + raised(multiply_add(abs(x) + abs(y), spread(-_SLACK), abs(x - y)), spread(np.float32(norm.degree)))
            ),
            lambda norm, estimate, x, y: (
                estimate + raised(abs(x - y) - (abs(x) + abs(y)) * _SLACK, np.float32(norm.degree))
            ),
        ),
    }[norm.instance_class]
    return of_vectors if isinstance(estimate, Lanes) else of_numbers
