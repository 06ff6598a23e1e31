"""The exact distance of two rows, and how far a float32 estimate of it can overshoot."""

import math

import numpy as np

from everyk.arrays import Array
from everyk.kernels.space import Form, Points
from everyk.simd.compiling import helper, inlined
from everyk.simd.lanes import WIDTH, load, spread, total, widen

ROUNDOFF = 1.01 * 2.0**-24
"""float32's relative error, with room for the float64 steps before it."""
_DROPPED = 52 - 32


@inlined
def distance(form: Form, weight: Array, a: Points, i: int, b: Points, j: int) -> float:
    """In float64, from the differences, in an order that depends on the number of columns alone."""
    d = a.values.shape[1]
    a_factor, b_factor = a.factor[i], b.factor[j]
    summed, present, start = 0.0, d, 0
    if not form.gaps and form.n_numeric >= WIDTH:
        sums = spread(0.0)
        start = form.n_numeric - form.n_numeric % WIDTH
        for c in range(0, start, WIDTH):
            x = widen(load(a.values, i * d + c)) * spread(a_factor)
            y = widen(load(b.values, j * d + c)) * spread(b_factor)
            steps = (x - y) * load(weight, c)
            sums = sums + (steps * steps if form.squared else abs(steps))
        summed = total(sums)
    unknown, skipped = (0.0, 1) if form.gower else (1.0, 0)
    for c in range(start, form.n_numeric):
        step = (a.values[i, c] * a_factor - b.values[j, c] * b_factor) * weight[c]
        step = step * step if form.squared else abs(step)
        summed += step if step == step else unknown
        present -= skipped * (step != step)
    differing = 0
    for c in range(form.n_numeric, d):
        step = a.values[i, c] - b.values[j, c]
        absent = skipped * (step != step)
        differing += (step != 0) - absent
        present -= absent
    summed += differing
    if form.gower:
        summed = summed / present if present else 1.0
    elif form.cosine:
        summed = summed / 2 if summed > _blur(d) ** 2 else 0.0
    elif form.squared and summed < 1e-280:  # Squares may have underflowed, and a power of two lifts them exactly.
        summed = 0.0
        for c in range(form.n_numeric):
            step = (a.values[i, c] * a_factor - b.values[j, c] * b_factor) * weight[c] * 2.0**600
            summed += step * step
        summed = math.sqrt(summed) * 2.0**-600
    elif form.squared:
        summed = math.sqrt(summed)
    return _rounded(summed)


@inlined
def _blur(d: int) -> float:
    """How far apart rounding can put the unit vectors of parallel rows, such as (3, 3) and (4, 4)."""
    return (d + 8) * 2.0**-53


@inlined
def _rounded(value: float) -> float:
    """To the nearest number with 32 mantissa bits, halves to even, so that noise in the last bits breaks no tie."""
    bits = np.float64(value).view(np.int64)
    bits += (1 << _DROPPED - 1) - 1 + (bits >> _DROPPED & 1)
    return np.int64(bits >> _DROPPED << _DROPPED).view(np.float64)


@helper
def reach(form: Form, d: int, length: float, radius: float) -> float:
    """A bound on the estimate of any pair within the exact distance `radius`. All exactness rests on it.

    `length` is the query's norm after centring and scaling. The other row's is at most `length + apart`, so far-off
    rows loosen no bound. Rounding both rows to float32 moves them by ROUNDOFF times their norms. Summing d terms, in
    any order, errs by `summing` times their magnitudes: the distance itself for differences, and the square of both
    norms for products. The constants cover the rounding of `radius` and underflow.
    """
    apart = math.sqrt(2 * radius) + _blur(d) if form.cosine else radius * d if form.gower and not form.gaps else radius
    apart = (apart * (1 + 1e-9) + 1e-150) * form.gain
    norms = 2 * length + apart
    moved = apart + ROUNDOFF * norms
    summing = math.expm1((d + 8) * ROUNDOFF)
    bound = (moved * moved if form.squared else moved) * (1 + summing) + 1e-30
    return bound + summing * norms * norms if form.product else bound
