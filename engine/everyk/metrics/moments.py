"""Statistics of columns that depend neither on the order of the rows nor on the pieces that they come in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel

_LIMB, _LIMBS = 30, 4


@dataclass(frozen=True)
class Extent:
    """For each column: its least and greatest value (0 if it has none), and how many values it has."""

    least: Array
    greatest: Array
    present: Array

    @classmethod
    def of(cls, pieces: Iterable[Array], columns: int) -> "Extent":
        least, greatest, present = np.full(columns, np.inf), np.full(columns, -np.inf), np.zeros(columns, np.int64)
        for piece in pieces:
            _extend(piece, least, greatest, present)
        return cls(np.where(present, least, 0), np.where(present, greatest, 0), present)


@kernel
def _extend(values: Array, least: Array, greatest: Array, present: Array) -> None:
    """In the values' own type, and with 32-bit counts, so that the loop fills its vectors."""
    low, high, count = least.astype(values.dtype), greatest.astype(values.dtype), np.zeros(len(least), np.int32)
    for i in range(len(values)):
        row = values[i]
        for c in range(len(row)):
            value, below, above = row[c], low[c], high[c]
            low[c], high[c] = value if value < below else below, value if value > above else above
            count[c] += np.int32(value == value)
    for c in range(len(least)):
        least[c], greatest[c], present[c] = low[c], high[c], present[c] + count[c]


def means(pieces: Iterable[Array], largest: Array, present: Array) -> Array:
    """Each column's mean, leaving out NaN. `largest` bounds the magnitudes.

    Values are cut into integers of 30 bits, down to 2^-120 of `largest`, and integers add up alike in any order.
    """
    exponent = np.frexp(largest)[1]
    sums = np.zeros((_LIMBS, len(largest)), np.int64)
    for piece in pieces:
        for summed, limb in zip(sums, limbs(piece, exponent), strict=True):
            summed += limb.sum(axis=0)
    return means_of_limbs(sums, present, exponent)


def limbs(values: Array, exponent: Array) -> Iterator[Array]:
    """The integers into which values below 2^exponent are cut, the most significant first. NaN counts as 0."""
    rest = np.ldexp(np.where(np.isnan(values), np.float64(0), values), -exponent)
    for _ in range(_LIMBS):
        rest *= 2.0**_LIMB
        whole = np.rint(rest)
        yield whole.astype(np.int64)
        rest -= whole


def means_of_limbs(sums: Array, present: Array, exponent: Array) -> Array:
    """From each column's summed `limbs`. Python's integers are exact, and their quotient is rounded once."""
    totals = sum(summed.astype(object) << _LIMB * at for at, summed in enumerate(sums[::-1]))
    return np.asarray(np.ldexp((totals / (present.clip(1).astype(object) << _LIMB * _LIMBS)).astype(float), exponent))


def modes(pieces: Iterable[Array], greatest: Array) -> Array:
    """Each column's commonest code; of equals, the lowest. A column with no value gets -1, which is no category."""
    counts = [np.zeros(int(code) + 1, np.int64) for code in greatest]
    for piece in pieces:
        for count, codes in zip(counts, piece.T, strict=True):
            count += np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(count))
    return np.array([count.argmax() if count.any() else -1 for count in counts], np.float64)
