"""Short vectors of floats for kernels, which LLVM maps to whatever SIMD registers the processor has.

Numba vectorises plain loops, but it cannot keep a tile of sums in registers or turn a comparison into a bit mask. The
instructions here can. `+`, `-`, `*`, `/` and `abs` work lane by lane, and round as scalars do. An index counts the
elements of a C-contiguous array from its start, whatever its shape, and is not checked.

Only compiled code can call an `@instruction`. A call leaves out the first parameter, and passes values where the
definition receives their types.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 32
"""The number of lanes in a vector. The order of sums depends on it, so it is the same on every processor."""
_I32 = ir.IntType(32)
POWER_SHIFT = 60
"""`approximate_power` scales its result by 2^POWER_SHIFT, to leave most of float32's range to powers below 1."""
MIN_EXPONENT, MAX_EXPONENT = -120, 100
"""The results of `approximate_power` are clamped between 2 to these powers."""
NEGLIGIBLE_BASE = 2.0**-100
"""`approximate_power` gives 0 for a base up to this."""


class Lanes(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of WIDTH numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define a Numba intrinsic.

    `typer` takes Numba's typing context and the arguments' types. It returns a signature, and a function that emits the
    LLVM code.
    """
    return cast(Callable[..., Any], intrinsic(typer))


def pointer_to(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit a pointer to an element of an array, counted from the array's start."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    element = pointer_to(context, builder, array_type, array, index)
    return builder.bitcast(element, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


def _call_intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    shape = vectors[0].type
    signature = ir.FunctionType(shape, [shape] * len(vectors))
    name = f"llvm.{name}.v{WIDTH}{shape.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


@instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the WIDTH elements from `index` on as a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_pointer(context, builder, array, *args), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store a vector in the WIDTH elements from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _vector_pointer(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line that holds an element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = builder.bitcast(_vector_pointer(context, builder, array, *args), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [line.type, _I32, _I32, _I32])
        fetch = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(fetch, [line, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), emit


@instruction
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector that has one value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = context.get_value_type(signature.return_type)(None)
        return builder.shuffle_vector(
            builder.insert_element(blank, args[0], _I32(0)), blank, ir.VectorType(_I32, WIDTH)(None)
        )

    return Lanes(value)(value), emit


@instruction
def widen(_: Any, vector: Any) -> Any:
    """Convert a float32 vector to float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(args[0], context.get_value_type(signature.return_type))

    return Lanes(types.float64)(vector), emit


@instruction
def narrow(_: Any, vector: Any) -> Any:
    """Round a float64 vector to the nearest float32 values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(args[0], context.get_value_type(signature.return_type))

    return Lanes(types.float32)(vector), emit


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _binary_instruction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Make an instruction whose two arguments and result have one type."""

    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, signature, args: combine(builder, *args)

    return instruction(apply)


def _reduction_instruction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Make an instruction that combines one half of a vector's lanes with the other, until one lane is left."""

    def reduce(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while half := value.type.count // 2:
                picks = (ir.VectorType(_I32, half)(list(range(start, start + half))) for start in (0, half))
                value = combine(builder, *[builder.shuffle_vector(value, value, pick) for pick in picks])
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), emit

    return instruction(reduce)


# `maximum` and `minimum` work lane by lane, and on scalars too. `sum_lanes` and `max_lanes` return one scalar.
maximum, minimum = _binary_instruction(_emit_maximum), _binary_instruction(_emit_minimum)
sum_lanes = _reduction_instruction(lambda builder, a, b: builder.fadd(a, b))
max_lanes = _reduction_instruction(_emit_maximum)


@instruction
def round_lanes(_: Any, vector: Any) -> Any:
    """Round each lane to the nearest integer, still as a float."""
    return vector(vector), lambda context, builder, signature, args: _call_intrinsic(builder, "rint", *args)


@instruction
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, fused where the processor can.

    The rounding then depends on the processor. So use this for estimates, and for a result only if the product is
    exact.
    """
    return a(a, b, c), lambda context, builder, signature, args: _call_intrinsic(builder, "fmuladd", *args)


@instruction
def less_mask(_: Any, a: Any, b: Any) -> Any:
    """Return an integer that has a bit set for each lane in which a < b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(a, b), emit


def _select_instruction(compare: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Make an instruction that compares two vectors, and picks each lane from a third or a fourth."""

    def choose(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return a(a, b, yes, no), lambda context, builder, signature, args: builder.select(
            compare(builder, *args[:2]), *args[2:]
        )

    return instruction(choose)


# Each takes (a, b, yes, no), and picks `yes` or `no` lane by lane. A NaN is neither present, equal nor unequal.
if_present = _select_instruction(lambda builder, a, b: builder.fcmp_ordered("ord", a, b))
if_equal = _select_instruction(lambda builder, a, b: builder.fcmp_ordered("==", a, b))
if_less = _select_instruction(lambda builder, a, b: builder.fcmp_ordered("<", a, b))
if_unequal = _select_instruction(lambda builder, a, b: builder.fcmp_ordered("!=", a, b))


@instruction
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of an integer, which must not be 0."""
    return mask(mask), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@instruction
def count_bits(_: Any, mask: Any) -> Any:
    """Return the number of set bits in an integer."""
    return mask(mask), lambda context, builder, signature, args: builder.ctpop(args[0])


@instruction
def _absolute(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: _call_intrinsic(builder, "fabs", *args)


def _overload_operator(operation: Callable[..., Any], opcode: str) -> None:
    apply = _binary_instruction(lambda builder, a, b: getattr(builder, opcode)(a, b))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
overload(abs)(lambda a: (lambda a: _absolute(a)) if isinstance(a, Lanes) else None)


def power_error(p: float) -> float:
    """Bound the relative error of `approximate_power` with the exponent p, where its result is not clamped.

    The polynomial for log2 errs by under 2e-5, which p multiplies, and that for 2^x by under 5e-6. Five roundings of
    exponents below 180 add 180 * 2^-24 each. An error e in an exponent is a relative error of 0.7 e in the result.
    """
    return 5e-5 + 1.5e-5 * p


@instruction
def approximate_power(_: Any, x: Any, p: Any) -> Any:
    """Return about 2^POWER_SHIFT x^p, computed as 2^(p log2 x) from two polynomials.

    x and p are both float32 scalars or both float32 vectors. The result is clamped between 2^MIN_EXPONENT and
    2^MAX_EXPONENT, but it is 0 unless x is above NEGLIGIBLE_BASE.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_vector, floats = isinstance(x, Lanes), args[0].type
        integers = ir.VectorType(ir.IntType(32), WIDTH) if is_vector else ir.IntType(32)

        def constant(shape: Any, value: float) -> Any:
            return shape([value] * WIDTH if is_vector else value)

        def times_plus(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        def polynomial(function: Callable[..., Any], degree: int, domain: list[float], at: Any) -> Any:
            fit = np.polynomial.Chebyshev.interpolate(function, degree, domain).convert(kind=np.polynomial.Polynomial)
            value, *others = (constant(floats, round(each, 9)) for each in fit.coef[::-1].tolist())
            for coefficient in others:
                value = times_plus(value, at, coefficient)
            return value

        def clamp(value: Any, comparison: str, bound: float) -> Any:
            limit = constant(floats, bound)
            return builder.select(builder.fcmp_ordered(comparison, value, limit), value, limit)

        bits, places = builder.bitcast(args[0], integers), constant(integers, 23)
        octave = builder.sitofp(builder.sub(builder.ashr(bits, places), constant(integers, 127)), floats)
        mantissa = builder.or_(builder.and_(bits, constant(integers, 2**23 - 1)), constant(integers, 127 << 23))
        logarithm = builder.fadd(octave, polynomial(np.log2, 5, [1, 2], builder.bitcast(mantissa, floats)))
        exponent = clamp(
            clamp(times_plus(logarithm, args[1], constant(floats, POWER_SHIFT)), ">", MIN_EXPONENT), "<", MAX_EXPONENT
        )
        # Adding this constant rounds the exponent to an integer, and leaves that integer in the lowest bits.
        rounder = constant(floats, 1.5 * 2**23)
        whole = builder.fadd(exponent, rounder)
        fraction = polynomial(np.exp2, 4, [-0.5, 0.5], builder.fsub(exponent, builder.fsub(whole, rounder)))
        power = builder.add(builder.bitcast(fraction, integers), builder.shl(builder.bitcast(whole, integers), places))
        significant = builder.fcmp_ordered(">", args[0], constant(floats, NEGLIGIBLE_BASE))
        return builder.select(significant, builder.bitcast(power, floats), constant(floats, 0))

    assert (x.dtype if isinstance(x, Lanes) else x) == types.float32
    return x(x, x), emit
