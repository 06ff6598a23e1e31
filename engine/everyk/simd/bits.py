"""Counting the bits that vectors of 32-bit words share. Every form gives the exact count."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from everyk.simd.lanes import WIDTH, Lanes, instruction
from everyk.simd.processor import has

COUNTED = 32 if has("avx512vpopcntdq") else 8
"""The bits that share a counter. Other processors count those of bytes much faster than those of words."""
RUN = (2**COUNTED - 1) // COUNTED
"""The words that a lane can take before a counter overflows."""

_WORDS = ir.VectorType(ir.IntType(32), WIDTH)


@instruction
def add_shared(_: Any, counters: Any, a: Any, b: Any) -> Any:
    """Add the bits of a & b to each lane's counters."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = ir.VectorType(ir.IntType(COUNTED), WIDTH * 32 // COUNTED)
        name = f"llvm.ctpop.v{parts.count}i{COUNTED}"
        count = cgutils.get_or_insert_function(builder.module, ir.FunctionType(parts, [parts]), name)
        shared = builder.call(count, [builder.bitcast(builder.and_(*args[1:]), parts)])
        return builder.add(args[0], builder.bitcast(shared, _WORDS))

    return counters(counters, a, b), emit


@instruction
def counted(_: Any, counters: Any) -> Any:
    """The sum of each lane's counters, as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for bits, mask in ((8, 0x00FF00FF), (16, 0x0000FFFF)) if COUNTED == 8 else ():
            halves = sums, builder.lshr(sums, _WORDS([bits] * WIDTH))
            sums = builder.add(*(builder.and_(half, _WORDS([mask] * WIDTH)) for half in halves))
        return builder.sitofp(sums, context.get_value_type(signature.return_type))

    return Lanes(types.float32)(counters), emit


@instruction
def add_bytes(_: Any, a: Any, b: Any) -> Any:
    """Add vectors whose words hold four counters each. No sum may pass 255."""
    return a(a, b), lambda context, builder, signature, args: builder.add(*args)


@instruction
def byte_of(_: Any, words: Any, which: Any) -> Any:
    """One of each word's four counters, from the lowest, as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = builder.trunc(builder.mul(args[1], args[1].type(8)), _WORDS.element)
        first = builder.insert_element(_WORDS(None), places, _WORDS.element(0))
        shifted = builder.lshr(args[0], builder.shuffle_vector(first, first, _WORDS(None)))
        return builder.sitofp(
            builder.and_(shifted, _WORDS([255] * WIDTH)), context.get_value_type(signature.return_type)
        )

    return Lanes(types.float32)(words, types.intp), emit
