"""Sums of products of bytes, in the best instructions that the processor has. Every form gives the exact sum."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from everyk.simd.lanes import WIDTH, Lanes, instruction, pointer_to
from everyk.simd.processor import has

RUN = 16
"""Columns that `byte_products` takes at a time."""
HEIGHT = 8
"""Signed rows that it takes at a time."""
LINE = 64
"""Columns that `byte_product` takes at a time: a cache line of bytes."""
BITS = 512 if has("avx512bw") else 256
FUSED = has("avx512vnni") if BITS == 512 else has("avxvnni")
"""Whether one instruction multiplies bytes and adds them to 32-bit sums (VNNI)."""
NARROW = has("avx2") and not FUSED
"""Whether sums pass through 16 bits, which is twice as fast as widening each product.

Unsigned bytes must then be below 128. In each run of columns, the sum over the columns 4i and 4i + 1 must fit 16 bits,
and so must that over the others.
"""

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_ROWS = BITS // 32
"""Unsigned rows in a register."""


def _load(builder: Any, pointer: Any, offset: Any, shape: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), shape.as_pointer()), align=1)


def _splat(builder: Any, value: Any, count: int) -> Any:
    blank = ir.VectorType(value.type, count)(None)
    return builder.shuffle_vector(
        builder.insert_element(blank, value, _I32(0)), blank, ir.VectorType(_I32, count)(None)
    )


def _pick(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _add_neighbours(builder: Any, vector: Any) -> Any:
    return builder.add(*(_pick(builder, vector, vector, range(first, vector.type.count, 2)) for first in (0, 1)))


def _x86(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.x86.{name}"), arguments)


def _add_run(builder: Any, sums: Any, unsigned: list[Any], signed: list[Any]) -> Any:
    """Add to each lane the products of its four bytes, in each pair of registers."""
    as_bytes, words = ir.VectorType(_I8, BITS // 8), ir.VectorType(_I16, BITS // 16)
    if FUSED:
        for a, b in zip(unsigned, signed, strict=True):
            sums = _x86(builder, f"avx512.vpdpbusd.{BITS}", sums.type, sums, a, b)
        return sums
    pairs = [[builder.bitcast(each, as_bytes) for each in pair] for pair in zip(unsigned, signed, strict=True)]
    if NARROW:
        multiply, widen = (
            ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if BITS == 512 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        )
        narrow = _x86(builder, multiply, words, *pairs[0])
        for pair in pairs[1:]:
            narrow = builder.add(narrow, _x86(builder, multiply, words, *pair))
        return builder.add(sums, _x86(builder, widen, sums.type, narrow, words([1] * words.count)))
    wide = ir.VectorType(_I32, as_bytes.count)
    for a, b in pairs:
        products = builder.mul(builder.zext(a, wide), builder.sext(b, wide))
        sums = builder.add(sums, _add_neighbours(builder, _add_neighbours(builder, products)))
    return sums


@instruction
def byte_products(_: Any, signed: Any, first: Any, unsigned: Any, tile: Any, runs: Any, start: Any) -> Any:
    """For each of HEIGHT signed rows from `first`, a float32 vector: its `start` plus its products with a tile's rows.

    `signed` is (rows / HEIGHT, columns / 4, HEIGHT, 4), `unsigned` is (tiles, columns / 4, WIDTH, 4), `start` is int32,
    and there are `runs` times RUN columns.
    """
    register, steps = ir.VectorType(_I32, _ROWS), RUN // 4
    together = HEIGHT if BITS == 512 else HEIGHT // 2  # Two sums for each row fill half of the registers.

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def offset(base: Any, times: Any, plus: int = 0) -> Any:
            return builder.add(builder.mul(base, _I64(times) if isinstance(times, int) else times), _I64(plus))

        rows = pointer_to(context, builder, signed, args[0], offset(args[1], offset(args[4], RUN)))
        others = pointer_to(context, builder, unsigned, args[2], offset(args[3], offset(args[4], RUN * WIDTH)))
        starts = pointer_to(context, builder, start, args[5], args[1])
        sums = [
            [
                cgutils.alloca_once_value(builder, _splat(builder, _load(builder, starts, _I64(i), _I32), _ROWS))
                for _ in range(WIDTH // _ROWS)
            ]
            for i in range(HEIGHT)
        ]
        for top in range(0, HEIGHT, together):
            for left in range(0, WIDTH // _ROWS, 2):
                with cgutils.for_range(builder, args[4]) as run:
                    tile_at, rows_at = (
                        builder.gep(base, [offset(run.index, RUN * size)])
                        for base, size in ((others, WIDTH), (rows, HEIGHT))
                    )
                    loaded = {
                        j: [_load(builder, tile_at, _I64(4 * (s * WIDTH + j * _ROWS)), register) for s in range(steps)]
                        for j in (left, left + 1)
                    }
                    for i in range(top, top + together):
                        own = [_load(builder, rows_at, _I64(4 * (s * HEIGHT + i)), _I32) for s in range(steps)]
                        spread = [_splat(builder, four, _ROWS) for four in own]
                        for j, registers in loaded.items():
                            builder.store(_add_run(builder, builder.load(sums[i][j]), registers, spread), sums[i][j])
        vectors = []
        for row in sums:
            parts = [builder.load(part) for part in row]
            while len(parts) > 1:
                parts = [
                    _pick(builder, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)
                ]
            vectors.append(builder.sitofp(parts[0], ir.VectorType(ir.FloatType(), WIDTH)))
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(Lanes(types.float32), HEIGHT)(
        signed, types.intp, unsigned, types.intp, types.intp, start
    ), emit


@instruction
def byte_product(_: Any, words: Any, rows: Any, row: Any, columns: Any) -> Any:
    """The product of bytes held as int16 and a row of uint8. `columns` is a multiple of LINE, up to 500,000."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = pointer_to(context, builder, words, args[0], _I64(0))
        other = pointer_to(context, builder, rows, args[1], builder.mul(args[2], args[3]))
        sums, wide = cgutils.alloca_once_value(builder, ir.VectorType(_I32, 16)(None)), ir.VectorType(_I32, 32)
        with cgutils.for_range_slice(builder, _I64(0), args[3], _I64(LINE)) as (first, _):
            parts = []
            for column in (first, builder.add(first, _I64(32))):
                x = builder.sext(_load(builder, own, column, ir.VectorType(_I16, 32)), wide)
                y = builder.zext(_load(builder, other, column, ir.VectorType(_I8, 32)), wide)
                parts.append(_add_neighbours(builder, builder.mul(x, y)))
            builder.store(builder.add(builder.load(sums), builder.add(*parts)), sums)
        total = builder.zext(builder.load(sums), ir.VectorType(_I64, 16))
        while half := total.type.count // 2:
            total = builder.add(*(_pick(builder, total, total, range(first, first + half)) for first in (0, half)))
        return builder.extract_element(total, _I32(0))

    return types.int64(words, rows, types.intp, types.intp), emit
