"""Integer routines for kernels: dot products of bytes, counts of shared bits, selection among keys, and a hash.

The products and counts use the best instructions that the processor has. Every form gives the exact result.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from everyk.arrays import CACHE_LINE, Array
from everyk.simd.compiling import arm_assembly, cpu_has, helper, inlined
from everyk.simd.lanes import WIDTH, Lanes, instruction, pointer_to

RUN_COLUMNS = 16
"""The number of columns, called a run, that `byte_products` takes at a time."""
SIGNED_ROWS = 8
"""The number of signed rows that `byte_products` takes at a time."""
_SQUARED_BYTES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @sum(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}"""
HAS_SDOT = "sdot" in arm_assembly(_SQUARED_BYTES)
"""Whether ARM's instruction for dot products of bytes is there. It reads the "unsigned" side as signed too."""
REGISTER_BITS = 512 if cpu_has("avx512bw") else 128 if HAS_SDOT else 256
HAS_VNNI = cpu_has("avx512vnni") if REGISTER_BITS == 512 else cpu_has("avxvnni")
"""Whether one instruction multiplies bytes and adds them to 32-bit sums (VNNI)."""
INT16_SUMS = cpu_has("avx2") and not HAS_VNNI
"""Whether sums of byte products pass through 16 bits, which is twice as fast as widening each product.

Unsigned bytes must then be below 128. In each run, the sum over the columns 4i and 4i + 1 must fit 16 bits, and so must
the sum over the other columns.
"""
COUNTER_BITS = 32 if cpu_has("avx512vpopcntdq") else 8
"""The width of a counter of bits. Without AVX-512's population count, bytes are counted much faster than words."""
MAX_COUNTED_WORDS = (2**COUNTER_BITS - 1) // COUNTER_BITS
"""The number of words that `add_shared_bits` can add to a lane before a counter overflows."""

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_REGISTER_ROWS = REGISTER_BITS // 32
"""The number of unsigned rows that have four bytes each in one register."""
_WORDS = ir.VectorType(ir.IntType(32), WIDTH)


def _load(builder: Any, pointer: Any, offset: Any, shape: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), shape.as_pointer()), align=1)


def _splat(builder: Any, value: Any, count: int) -> Any:
    """Emit a vector that has one value in each of `count` lanes."""
    blank = ir.VectorType(value.type, count)(None)
    return builder.shuffle_vector(
        builder.insert_element(blank, value, _I32(0)), blank, ir.VectorType(_I32, count)(None)
    )


def _shuffle(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    """Emit a vector of the given lanes of `a` and `b` laid end to end."""
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _add_adjacent(builder: Any, vector: Any) -> Any:
    """Emit a vector of half the length, with the sum of each two adjacent lanes."""
    return builder.add(*(_shuffle(builder, vector, vector, range(first, vector.type.count, 2)) for first in (0, 1)))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}"), arguments)


def _add_run(builder: Any, sums: Any, unsigned: list[Any], signed: list[Any]) -> Any:
    """Emit code that adds, to each 32-bit lane of `sums`, the products of its four bytes in each pair of registers."""
    as_bytes, words = ir.VectorType(_I8, REGISTER_BITS // 8), ir.VectorType(_I16, REGISTER_BITS // 16)
    if HAS_VNNI:
        for a, b in zip(unsigned, signed, strict=True):
            sums = _call(builder, f"x86.avx512.vpdpbusd.{REGISTER_BITS}", sums.type, sums, a, b)
        return sums
    pairs = [[builder.bitcast(each, as_bytes) for each in pair] for pair in zip(unsigned, signed, strict=True)]
    if HAS_SDOT:
        for pair in pairs:
            sums = _call(builder, "aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *pair)
        return sums
    if INT16_SUMS:
        multiply, widen = (
            ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512")
            if REGISTER_BITS == 512
            else ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd")
        )
        narrow = _call(builder, multiply, words, *pairs[0])
        for pair in pairs[1:]:
            narrow = builder.add(narrow, _call(builder, multiply, words, *pair))
        return builder.add(sums, _call(builder, widen, sums.type, narrow, words([1] * words.count)))
    wide = ir.VectorType(_I32, as_bytes.count)
    for a, b in pairs:
        products = builder.mul(builder.zext(a, wide), builder.sext(b, wide))
        sums = builder.add(sums, _add_adjacent(builder, _add_adjacent(builder, products)))
    return sums


@instruction
def byte_products(_: Any, signed: Any, first: Any, unsigned: Any, tile: Any, runs: Any, start: Any) -> Any:
    """Multiply the SIGNED_ROWS signed rows from `first` by one tile of WIDTH unsigned rows.

    Return a float32 vector for each signed row: its dot products, plus its entry in the int32 array `start`. `signed`
    has the shape (rows / SIGNED_ROWS, columns / 4, SIGNED_ROWS, 4), and `unsigned` (tiles, columns / 4, WIDTH, 4).
    There are `runs` times RUN_COLUMNS columns.

    `first` may instead be an int64 array of any SIGNED_ROWS rows' numbers. `signed` is then a plain (rows, columns).
    """
    gathers = isinstance(first, types.Array)
    register, steps = ir.VectorType(_I32, _REGISTER_ROWS), RUN_COLUMNS // 4
    # Two sums for each of these rows fill half of the registers.
    rows_per_pass = SIGNED_ROWS // 2 if REGISTER_BITS == 256 else SIGNED_ROWS

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def offset(base: Any, times: Any, plus: int = 0) -> Any:
            return builder.add(builder.mul(base, _I64(times) if isinstance(times, int) else times), _I64(plus))

        if gathers:
            listed, stride = pointer_to(context, builder, first, args[1], _I64(0)), 4
            numbers = [_load(builder, listed, _I64(i), _I64) for i in range(SIGNED_ROWS)]
            origins = [offset(number, offset(args[4], RUN_COLUMNS)) for number in numbers]
        else:
            numbers, stride = [offset(args[1], 1, i) for i in range(SIGNED_ROWS)], 4 * SIGNED_ROWS
            origins = [offset(args[1], offset(args[4], RUN_COLUMNS), 4 * i) for i in range(SIGNED_ROWS)]
        rows = [pointer_to(context, builder, signed, args[0], origin) for origin in origins]
        others = pointer_to(context, builder, unsigned, args[2], offset(args[3], offset(args[4], RUN_COLUMNS * WIDTH)))
        starts = pointer_to(context, builder, start, args[5], _I64(0))
        sums = [
            [
                cgutils.alloca_once_value(builder, _splat(builder, _load(builder, starts, i, _I32), _REGISTER_ROWS))
                for _ in range(WIDTH // _REGISTER_ROWS)
            ]
            for i in numbers
        ]
        for top in range(0, SIGNED_ROWS, rows_per_pass):
            for left in range(0, WIDTH // _REGISTER_ROWS, 2):
                with cgutils.for_range(builder, args[4]) as run:
                    tile_at = builder.gep(others, [offset(run.index, RUN_COLUMNS * WIDTH)])
                    loaded = {
                        j: [
                            _load(builder, tile_at, _I64(4 * (s * WIDTH + j * _REGISTER_ROWS)), register)
                            for s in range(steps)
                        ]
                        for j in (left, left + 1)
                    }
                    for i in range(top, top + rows_per_pass):
                        row_at = builder.gep(rows[i], [offset(run.index, steps * stride)])
                        signed_words = [_load(builder, row_at, _I64(s * stride), _I32) for s in range(steps)]
                        broadcasts = [_splat(builder, four, _REGISTER_ROWS) for four in signed_words]
                        for j, registers in loaded.items():
                            builder.store(
                                _add_run(builder, builder.load(sums[i][j]), registers, broadcasts), sums[i][j]
                            )
        vectors = []
        for row in sums:
            parts = [builder.load(part) for part in row]
            while len(parts) > 1:
                parts = [
                    _shuffle(builder, a, b, range(2 * a.type.count))
                    for a, b in zip(parts[::2], parts[1::2], strict=True)
                ]
            vectors.append(builder.sitofp(parts[0], ir.VectorType(ir.FloatType(), WIDTH)))
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(Lanes(types.float32), SIGNED_ROWS)(
        signed, first if gathers else types.intp, unsigned, types.intp, types.intp, start
    ), emit


@instruction
def byte_dot(_: Any, widened: Any, rows: Any, row: Any, columns: Any) -> Any:
    """Return the dot product of `widened`, a row of bytes held as int16, and one row of the uint8 array `rows`.

    `columns` is a multiple of CACHE_LINE, and at most 500,000.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widened_row = pointer_to(context, builder, widened, args[0], _I64(0))
        byte_row = pointer_to(context, builder, rows, args[1], builder.mul(args[2], args[3]))
        sums, wide = cgutils.alloca_once_value(builder, ir.VectorType(_I32, 16)(None)), ir.VectorType(_I32, 32)
        with cgutils.for_range_slice(builder, _I64(0), args[3], _I64(CACHE_LINE)) as (first, _):
            parts = []
            for column in (first, builder.add(first, _I64(32))):
                x = builder.sext(_load(builder, widened_row, column, ir.VectorType(_I16, 32)), wide)
                y = builder.zext(_load(builder, byte_row, column, ir.VectorType(_I8, 32)), wide)
                parts.append(_add_adjacent(builder, builder.mul(x, y)))
            builder.store(builder.add(builder.load(sums), builder.add(*parts)), sums)
        total = builder.zext(builder.load(sums), ir.VectorType(_I64, 16))
        while half := total.type.count // 2:
            total = builder.add(*(_shuffle(builder, total, total, range(first, first + half)) for first in (0, half)))
        return builder.extract_element(total, _I32(0))

    return types.int64(widened, rows, types.intp, types.intp), emit


@instruction
def row_product(_: Any, a: Any, i: Any, b: Any, j: Any, offset: Any) -> Any:
    """Return the dot product of row i of the int8 array `a`, with `offset` added to each byte, and row j of `b`.

    The bytes must then lie from 0 to 127. The columns are a multiple of RUN_COLUMNS.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        columns = builder.extract_value(context.make_array(a)(context, builder, args[0]).shape, 1)
        ours = pointer_to(context, builder, a, args[0], builder.mul(args[1], columns))
        theirs = pointer_to(context, builder, b, args[2], builder.mul(args[3], columns))
        size, register = REGISTER_BITS // 8, ir.VectorType(_I32, _REGISTER_ROWS)
        sums, whole = cgutils.alloca_once_value(builder, register(None)), builder.and_(columns, _I64(-size))
        # The last columns fill only a part of a register, and zeros the rest.
        for start, stop, count in ((_I64(0), whole, size), (whole, columns, RUN_COLUMNS)):
            with cgutils.for_range_slice(builder, start, stop, _I64(count)) as (at, _):
                x, y = (_load(builder, row, at, ir.VectorType(_I8, count)) for row in (ours, theirs))
                x = builder.add(x, _splat(builder, builder.trunc(args[4], _I8), count))
                lanes = ir.VectorType(_I32, size)([min(lane, count) for lane in range(size)])
                x, y = (builder.bitcast(builder.shuffle_vector(v, v.type(None), lanes), register) for v in (x, y))
                builder.store(_add_run(builder, builder.load(sums), [x], [y]), sums)
        return _call(builder, f"vector.reduce.add.v{_REGISTER_ROWS}i32", _I32, builder.load(sums))

    return types.int32(a, types.intp, b, types.intp, types.intp), emit


@instruction
def add_shared_bits(_: Any, counters: Any, a: Any, b: Any) -> Any:
    """Add the number of set bits of a & b to the counters in each lane. All three are vectors of 32-bit words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = ir.VectorType(ir.IntType(COUNTER_BITS), WIDTH * 32 // COUNTER_BITS)
        name = f"llvm.ctpop.v{parts.count}i{COUNTER_BITS}"
        count = cgutils.get_or_insert_function(builder.module, ir.FunctionType(parts, [parts]), name)
        shared = builder.call(count, [builder.bitcast(builder.and_(*args[1:]), parts)])
        return builder.add(args[0], builder.bitcast(shared, _WORDS))

    return counters(counters, a, b), emit


@instruction
def sum_counters(_: Any, counters: Any) -> Any:
    """Return the sum of the counters in each lane, as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for bits, mask in ((8, 0x00FF00FF), (16, 0x0000FFFF)) if COUNTER_BITS == 8 else ():
            halves = sums, builder.lshr(sums, _WORDS([bits] * WIDTH))
            sums = builder.add(*(builder.and_(half, _WORDS([mask] * WIDTH)) for half in halves))
        return builder.sitofp(sums, context.get_value_type(signature.return_type))

    return Lanes(types.float32)(counters), emit


@instruction
def add_bytes(_: Any, a: Any, b: Any) -> Any:
    """Add two vectors whose lanes hold four byte counters each. No sum may exceed 255."""
    return a(a, b), lambda context, builder, signature, args: builder.add(*args)


@instruction
def extract_byte(_: Any, words: Any, which: Any) -> Any:
    """Return one of each lane's four byte counters, counted from the lowest, as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = builder.trunc(builder.mul(args[1], args[1].type(8)), _WORDS.element)
        first = builder.insert_element(_WORDS(None), places, _WORDS.element(0))
        shifted = builder.lshr(args[0], builder.shuffle_vector(first, first, _WORDS(None)))
        return builder.sitofp(
            builder.and_(shifted, _WORDS([255] * WIDTH)), context.get_value_type(signature.return_type)
        )

    return Lanes(types.float32)(words, types.intp), emit


@helper
def quickselect(keys: Array, n: int, nth: int) -> None:
    """Partition `keys[:n]`, which must be distinct, so that `keys[nth]` is in its sorted place, after all smaller keys.

    The partitioning loop has no branch.
    """
    low, high = 0, n - 1
    while low < high:
        middle = (low + high) >> 1
        a, b, c = keys[low], keys[middle], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if a == pivot else middle if b == pivot else high] = c
        split = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            key = keys[at]
            keys[at] = keys[split]
            keys[split] = key
            split += np.uint64(key < pivot)
        place = np.int64(split)
        keys[high] = keys[place]
        keys[place] = pivot
        if place == nth:
            return
        low, high = (place + 1, high) if place < nth else (low, place - 1)  # type: ignore[assignment]


@inlined
def scramble(bits: np.uint64) -> np.uint64:
    """Hash 64 bits with the finaliser of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
