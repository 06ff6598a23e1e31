"""Running a kernel's own source in Python, while its work is too small to repay compiling it.

Compiling the kernels of a sweep takes many seconds, and interpreting them on a hundred rows a fraction of one. Code
that is compiled already, in this process or in the cache, is always preferred.

Python and Numba round alike only where every value has a NumPy type or is a float64. So a kernel must opt in, and
`tests/simd/test_interpreting.py` compares the bits of both forms.
"""

from collections.abc import Callable
from functools import cache, reduce
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from everyk.simd import lanes
from everyk.simd.compiling import F, kernel
from everyk.simd.lanes import WIDTH

MAX_TURNS = 300_000
"""The turns of its inner loop that a process may interpret of each kernel, which take about a second."""
MAX_TURNS_EVER = 1_000_000
"""Once all processes together have interpreted so many, they have lost as much time as compiling takes."""
CALL_TURNS = 10_000
"""What each call counts for besides, so that a long series of tiny calls is compiled early."""

_HALVINGS = WIDTH.bit_length() - 1
_INSTRUCTIONS: dict[Any, Callable[..., Any]] = {
    lanes.load: lambda array, at: array.reshape(-1)[at : at + WIDTH].copy(),
    lanes.store: lambda array, at, vector: np.copyto(array.reshape(-1)[at : at + WIDTH], vector),
    lanes.prefetch: lambda array, at: None,
    lanes.broadcast: lambda value: np.array(value).repeat(WIDTH),
    lanes.widen: np.float64,
    lanes.multiply_add: lambda a, b, c: a * b + c,
    lanes.sum_lanes: lambda vector: reduce(lambda v, _: np.add(*np.split(v, 2)), range(_HALVINGS), vector)[0],
    lanes.less_mask: lambda a, b: int.from_bytes(np.packbits(a < b, bitorder="little"), "little"),
    lanes.if_present: lambda a, b, yes, no: np.where((a == a) & (b == b), yes, no),
    lanes.if_equal: lambda a, b, yes, no: np.where(a == b, yes, no),
    lanes.if_unequal: lambda a, b, yes, no: np.where((a < b) | (a > b), yes, no),
    lanes.lowest_bit: lambda mask: int(mask & -mask).bit_length() - 1,
    lanes.count_bits: int.bit_count,
}
"""What stands for the processor's instructions in Python, where a vector is an array."""


def interpretable(turns: Callable[..., int]) -> Callable[[F], F]:
    """Declare a `kernel` that may be interpreted. `turns` takes its arguments, and counts its inner loop's turns."""

    def declare(function: F) -> F:
        compiled: Any = kernel(function)
        compile_for, spent = compiled._compile_for_args, 0

        def code_for(*arguments: Any) -> Any:
            """Return what to call. Numba asks only when it has no code for these types, so other calls pay nothing."""
            nonlocal spent
            path = compiled._cache._path(tuple(map(compiled.typeof_pyval, arguments)), compiled.targetctx.codegen())
            now = turns(*arguments) + CALL_TURNS
            spent += now
            if spent > MAX_TURNS or _is_due(path, now):
                return compile_for(*arguments)
            return np.errstate(all="ignore")(_in_python(compiled))

        compiled._compile_for_args = code_for
        return compiled  # type: ignore[no-any-return]

    return declare


def _is_due(path: Path, turns: int) -> bool:
    """Return whether a kernel is cached at `path` or should be by now. The length of a file beside it counts turns."""
    try:
        if path.exists():
            return True
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".turns").open("ab") as tally:
            tally.write(bytes(turns // 1000))
            return 1000 * tally.tell() > MAX_TURNS_EVER
    except OSError:  # Compiled code could not be kept either.
        return False


@cache
def _in_python(compiled: Any) -> Callable[..., Any]:
    """Return a copy of a compiled function's source that calls such copies, in place of compiled code."""
    if compiled in _INSTRUCTIONS:
        return _INSTRUCTIONS[compiled]
    source = compiled.py_func
    used = {name: source.__globals__[name] for name in source.__code__.co_names if name in source.__globals__}
    called = {name: _in_python(each) for name, each in used.items() if type(each).__module__.startswith("numba.")}
    return FunctionType(source.__code__, used | called)
