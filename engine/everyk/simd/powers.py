"""Approximate powers of float32 numbers or vectors, as 2^(p log2 x) from two polynomials."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from everyk.simd.lanes import WIDTH, Lanes, instruction

SHIFT = 60
"""Powers come multiplied by 2^SHIFT, which leaves most of float32's range to those below 1."""
LEAST, GREATEST = -120, 100
"""The exponents between which results are held."""
NEGLIGIBLE = 2.0**-100


def power_error(p: float) -> float:
    """The relative error of `raised` within its range.

    The polynomial for log2 errs by under 2e-5, which p multiplies, and that for 2^x by under 5e-6. Five roundings of
    exponents below 180 add 180 * 2^-24 each. An error e in an exponent is one of 0.7 e in the result.
    """
    return 5e-5 + 1.5e-5 * p


@instruction
def raised(_: Any, x: Any, p: Any) -> Any:
    """About 2^SHIFT x^p, held between 2^LEAST and 2^GREATEST; 0 unless x is above NEGLIGIBLE. Both are of one type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, floats = isinstance(x, Lanes), args[0].type
        integers = ir.VectorType(ir.IntType(32), WIDTH) if lanes else ir.IntType(32)

        def constant(shape: Any, value: float) -> Any:
            return shape([value] * WIDTH if lanes else value)

        def times_plus(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        def polynomial(function: Callable[..., Any], degree: int, domain: list[float], at: Any) -> Any:
            fit = np.polynomial.Chebyshev.interpolate(function, degree, domain).convert(kind=np.polynomial.Polynomial)
            value, *others = (constant(floats, round(each, 9)) for each in fit.coef[::-1].tolist())
            for coefficient in others:
                value = times_plus(value, at, coefficient)
            return value

        def held(value: Any, comparison: str, edge: float) -> Any:
            limit = constant(floats, edge)
            return builder.select(builder.fcmp_ordered(comparison, value, limit), value, limit)

        bits, places = builder.bitcast(args[0], integers), constant(integers, 23)
        octave = builder.sitofp(builder.sub(builder.ashr(bits, places), constant(integers, 127)), floats)
        mantissa = builder.or_(builder.and_(bits, constant(integers, 2**23 - 1)), constant(integers, 127 << 23))
        logarithm = builder.fadd(octave, polynomial(np.log2, 5, [1, 2], builder.bitcast(mantissa, floats)))
        exponent = held(held(times_plus(logarithm, args[1], constant(floats, SHIFT)), ">", LEAST), "<", GREATEST)
        # Adding this rounds to a whole number, and leaves it in the lowest bits.
        rounder = constant(floats, 1.5 * 2**23)
        whole = builder.fadd(exponent, rounder)
        rest = polynomial(np.exp2, 4, [-0.5, 0.5], builder.fsub(exponent, builder.fsub(whole, rounder)))
        power = builder.add(builder.bitcast(rest, integers), builder.shl(builder.bitcast(whole, integers), places))
        counts = builder.fcmp_ordered(">", args[0], constant(floats, NEGLIGIBLE))
        return builder.select(counts, builder.bitcast(power, floats), constant(floats, 0))

    assert (x.dtype if isinstance(x, Lanes) else x) == types.float32
    return x(x, x), emit
