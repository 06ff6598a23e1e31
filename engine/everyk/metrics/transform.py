"""What is learnt from a split's training rows before any distance is measured: scaling, imputation, ranks and weights.

`learn_transform` makes a `Transform`, which turns raw rows into `Points`. The training rows may come in pieces. The
column statistics in the second half of the file depend neither on those pieces nor on the order of the rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from everyk.arrays import Array, frozen
from everyk.metrics.distances import METRICS, Metric, Points
from everyk.simd.compiling import kernel
from everyk.simd.interpreting import interpretable

Pieces = Callable[[], Iterable[Array]]
"""Each call yields the training rows, a piece at a time."""
CENTRE_ROWS = 255
"""The centre is the median of a sample of this many rows."""
KNOTS = 1024
"""The most values of a column whose ranks are kept."""
SORTED_VALUES = 1 << 23
"""The values that are sorted at once. More columns take further passes over the rows."""
_LIMB_BITS, _LIMBS = 30, 4


@dataclass(frozen=True)
class TransformOptions:
    """The options and the kinds of column that decide how a transform is fitted."""

    metric: str
    scale: str
    missing: str
    n_numeric: int
    n_columns: int
    has_missing: bool
    """Whether any training or test value is missing."""
    compact: bool
    """Whether float32 holds every value."""
    keeps_empty: bool = False
    """Whether a metric of unit rows accepts rows of zeros."""
    copies: Array | None = field(default=None, kw_only=True, compare=False)
    """How often each training row counts in means, modes and quantiles, if not once. The sum is below 2^31."""

    @property
    def learns(self) -> bool:
        """Whether different training rows can give different distances."""
        return self.has_missing or (self.n_numeric > 0 and (METRICS[self.metric].scale or self.scale) != "none")


@dataclass(frozen=True)
class Transform:
    """Everything that a distance depends on, besides the two rows. Of d columns, the first p are numeric."""

    name: str
    """The metric that the rows are prepared for. It decides whether they become unit rows, and how weights apply."""
    n_columns: int
    has_missing: bool
    """Whether missing values remain, as NaN."""
    weight: Array
    """(p,) multiplies each column's difference. Scaling differences, not values, keeps equal differences equal."""
    least: Array
    """(p,) each column's least value on the training rows."""
    centre: Array
    """(p,) back ends subtract it before they round. It never changes a result."""
    dtype: np.dtype[Any]
    gain: float = 1.0
    """Back ends multiply all differences by this, to stay well inside float32's range. It never changes a result."""
    fill: Array | None = None
    """(d,) what a missing value becomes."""
    rescale: tuple[Array, Array] | None = None
    """Angles depend on the origin, so unit rows are made of values shifted by the first and scaled by the second."""
    columns: Array | None = None
    """The input's columns that count, rising; None for all."""
    keeps_empty: bool = False
    """Whether a row of zeros has the factor 0 in place of an infinite one, which searches refuse."""
    ranks: tuple["Ranks", ...] = ()
    """Under `scale=rank`, what takes the place of each numeric column's values once they are imputed."""
    importance: Array | None = None
    """(d,) the user's weights of the columns. `weight` or `rescale` includes them already."""

    @property
    def definition(self) -> Metric:
        return METRICS[self.name]

    @property
    def n_numeric(self) -> int:
        return len(self.weight)

    @property
    def width(self) -> int:
        """The number of values that `Points` hold for a row."""
        return self.n_columns

    @property
    def plain(self) -> bool:
        """Whether rows are vectors of numbers, with no category and no missing value."""
        return self.n_numeric == self.n_columns and not self.has_missing

    def points(self, raw: Array, group: Array | None = None) -> Points:
        """Turn rows of the input into `Points`. Without exclusion groups, no row is excluded."""
        return self.points_of(self.transformed(raw), group)

    def needs_no_copy(self, raw: Array) -> bool:
        """Return whether `points` needs no copy of these rows."""
        unchanged = self.fill is None and self.rescale is None and self.columns is None and not self.ranks
        return unchanged and raw.dtype == self.dtype and raw.flags.c_contiguous

    def transformed(self, raw: Array) -> Array:
        """Return the (n, d) columns that count, imputed, ranked and rescaled, with no copy where none is needed."""
        values = np.ascontiguousarray(raw if self.columns is None else raw[:, self.columns], self.dtype)
        if self.fill is not None:
            values = np.where(np.isnan(values), self.fill, values)
        if self.ranks:
            numeric = [ranks(column) for ranks, column in zip(self.ranks, values.T, strict=False)]
            values = np.ascontiguousarray(np.vstack([*numeric, values.T[len(numeric) :]]).T)
        if self.rescale is not None:
            values = values - self.rescale[0]
            values *= self.rescale[1]
        return values

    def points_of(self, transformed: Array, group: Array | None) -> Points:
        """Wrap rows that are transformed already, with their factors and exclusion groups."""
        values = frozen(transformed)
        factor = _inverse_lengths(values) if self.definition.unit_rows else np.empty(0)
        if self.keeps_empty:
            factor[np.isinf(factor)] = 0
        return Points(values, factor, exclusion_groups(group, len(values)))

    def numeric(self, points: Points) -> Array:
        """Return the (n, p) numeric columns as float64, those of the unit rows if the metric has them."""
        values = points.values[:, : self.n_numeric]
        return np.asarray(values * points.factor[:, None] if len(points.factor) else values, np.float64)

    def centred(self, points: Points) -> Array:
        """Return the (n, p) numeric columns, centred and weighted. What is missing or overflows is 0."""
        with np.errstate(invalid="ignore", over="ignore"):
            values: Array = (self.numeric(points) - self.centre) * self.weight
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0)

    def with_weights(self, importance: Array) -> Self:
        """Return a copy that multiplies each of the d columns' differences by its `importance`."""
        if self.definition.skips_missing:  # A weighted mean, in which only the weights' ratios count.
            importance = importance / importance.max()
        numeric = importance[: self.n_numeric]
        if not self.definition.unit_rows:
            return replace(self, importance=importance, weight=np.minimum(self.weight, 1e302) * numeric)
        origin, factor = self.rescale or (np.zeros(len(numeric)), 1.0)
        return replace(self, importance=importance, rescale=(origin, factor * numeric), dtype=np.dtype(np.float64))

    def with_columns(self, columns: Array) -> Self:
        """Return a copy that uses only some of its columns, given by rising positions."""
        numeric = columns[columns < self.n_numeric]
        return replace(
            self,
            n_columns=len(columns),
            weight=self.weight[numeric],
            least=self.least[numeric],
            centre=self.centre[numeric],
            fill=None if self.fill is None else self.fill[columns],
            rescale=None if self.rescale is None else (self.rescale[0][columns], self.rescale[1][columns]),
            ranks=tuple(self.ranks[column] for column in numeric) if self.ranks else (),
            importance=None if self.importance is None else self.importance[columns],
            columns=columns if self.columns is None else self.columns[columns],
        )

    def with_centre(self, pieces: Pieces) -> Self:
        """Return a copy with a centre and a gain that keep the back ends' rounding errors small on these rows."""
        p, sample = self.n_numeric, next(iter(pieces()))
        if not p:
            return self
        if len(sample) > CENTRE_ROWS:
            sample = sample[np.random.default_rng(0).integers(len(sample), size=CENTRE_ROWS)]
        with np.errstate(invalid="ignore", over="ignore"):
            values = self.numeric(self.points(sample))
            middle = (np.isfinite(values).sum(axis=0) - 1).clip(0) // 2  # NaN sorts last.
            centre = np.nan_to_num(np.sort(values, axis=0)[middle, np.arange(p)])
            spread = float(np.median(np.abs(np.nan_to_num((values - centre) * self.weight)).max(axis=1)))
        extreme = spread > 1e6 or (self.plain and 1e-150 < spread < 1e-6)
        extreme |= self.definition.norm == "power" and spread > 1e-150  # Powers soon leave the range.
        gain = 1 / spread if extreme and not self.definition.skips_missing else 1.0
        gain = min(gain, 1e308 / max(float(self.weight.max()), 1.0))  # Back ends multiply by both at once.
        return replace(self, centre=centre, gain=gain)


def learn_transform(
    options: TransformOptions, pieces: Pieces, extent: "Extent | None" = None, weights: tuple[float, ...] | None = None
) -> Transform:
    """Fit a transform to training rows, and apply the user's column `weights`. The centre is left at 0.

    `extent` is that of the rows, if it is known already.
    """
    p, metric = options.n_numeric, METRICS[options.metric]
    scale = metric.scale or options.scale
    imputes = options.has_missing and options.missing != "max" and not metric.skips_missing
    extent = extent or Extent.of(pieces(), options.n_columns)
    least, greatest, present = extent.least[:p], extent.greatest[:p], extent.present[:p]
    copies = options.copies
    if imputes or scale == "standard":
        counted = present
        if copies is not None:
            counted = np.sum(
                [count @ ~np.isnan(piece[:, :p]) for piece, count in with_counts(pieces(), copies)], axis=0
            )
        mean = column_means((piece[:, :p] for piece in pieces()), np.maximum(-least, greatest), counted, copies)

    fill = None
    if imputes:
        # The mode of no rows is a code that no category has, so a missing category then becomes one of its own.
        nominal = (piece[:, p:] for piece in pieces()) if options.missing == "impute" else ()
        fill = np.append(mean, _column_modes(nominal, extent.greatest[p:], copies))

    origin, unit = least, greatest - least  # A scaled value is (value - origin) / unit.
    ranks: tuple[Ranks, ...] = ()
    if scale == "standard":
        exponent = np.frexp(unit)[1]  # In units of about the range, squares do not underflow.
        squares = (np.ldexp(piece[:, :p] - mean, -exponent) ** 2 for piece in pieces())
        origin, unit = mean, np.ldexp(np.sqrt(column_means(squares, np.ones(p), counted, copies)), exponent)
    elif scale == "robust":
        low, origin, high = np.reshape([*map(_quartiles, _sorted_columns(pieces, present, copies))], (p, 3)).T
        unit = np.where(high > low, high - low, unit)
    elif scale == "rank":
        ranks = tuple(map(Ranks.from_sorted, _sorted_columns(pieces, present, copies)))
        origin, unit = np.zeros(p), np.array([column.rank[-1] for column in ranks])
    weight, rescale = scaling_weights(scale, unit, present), None
    if metric.unit_rows and (scale != "none" or not present.all()):
        rescale = (np.zeros(p) if scale == "none" else origin, weight)

    is_compact = options.compact and fill is None and rescale is None and not ranks
    transform = Transform(
        options.metric,
        options.n_columns,
        has_missing=options.has_missing and not imputes,
        weight=np.ones(p) if metric.unit_rows else weight,
        least=least,
        centre=np.zeros(p),
        dtype=np.dtype(np.float32 if is_compact else np.float64),
        fill=fill,
        rescale=rescale,
        keeps_empty=options.keeps_empty,
        ranks=ranks,
    )
    return transform if weights is None else transform.with_weights(np.array(weights))


def scaling_weights(scale: str, unit: Array, present: Array) -> Array:
    """Return what multiplies each column's differences. An empty column, or a scaled one without spread, gets 0."""
    if scale == "none":
        return (present > 0) * 1.0
    usable = unit >= np.finfo(float).tiny
    return np.where(usable, 1 / np.where(usable, unit, 1), 0.0)


def exclusion_groups(group: Array | None, rows: int) -> Array:
    """Return exclusion groups as `Points` hold them."""
    return np.full(rows, -1, np.int32) if group is None else np.require(group, np.int32, ["C", "W"])


@kernel
def _inverse_lengths(values: Array) -> Array:
    factor = np.empty(len(values))
    for i in range(len(values)):
        square = 0.0
        for c in range(values.shape[1]):
            square += np.float64(values[i, c]) * np.float64(values[i, c])
        factor[i] = 1.0 / np.sqrt(square)
        if not 1e-280 < square < np.inf:  # The squares left float64's range; `hypot` takes none.
            length = 0.0
            for c in range(values.shape[1]):
                length = np.hypot(length, np.float64(values[i, c]))
            factor[i] = 1.0 / length
    return factor


# Statistics of columns.


@dataclass(frozen=True)
class Extent:
    """Each column's least and greatest value (0 if it has none), and how many of its values are present."""

    least: Array
    greatest: Array
    present: Array

    @classmethod
    def of(cls, pieces: Iterable[Array], columns: int) -> "Extent":
        ends = cls.unseen(columns)
        for piece in pieces:
            update_extent(piece, *ends)
        return cls.seen(*ends)

    @staticmethod
    def unseen(columns: int) -> tuple[Array, Array, Array]:
        """Return the arrays that `update_extent` starts from."""
        return np.full(columns, np.inf), np.full(columns, -np.inf), np.zeros(columns, np.int64)

    @staticmethod
    def seen(least: Array, greatest: Array, present: Array) -> "Extent":
        """Return the extent, once `update_extent` has seen all rows."""
        return Extent(np.where(present, least, 0), np.where(present, greatest, 0), present)

    @staticmethod
    def joined(parts: Sequence["Extent"]) -> "Extent":
        """Return the extent of all the parts' rows."""
        present = np.array([part.present for part in parts])
        least = np.min([part.least for part in parts], 0, where=present > 0, initial=np.inf)
        greatest = np.max([part.greatest for part in parts], 0, where=present > 0, initial=-np.inf)
        return Extent.seen(least, greatest, present.sum(0))


@interpretable(lambda values, *_: values.size)
def update_extent(values: Array, least: Array, greatest: Array, present: Array) -> None:
    """The loop works in the values' own type, and with 32-bit counts, so that it fills its vectors."""
    low, high, count = least.astype(values.dtype), greatest.astype(values.dtype), np.zeros(len(least), np.int32)
    for i in range(len(values)):
        row = values[i]
        for c in range(len(row)):
            value, below, above = row[c], low[c], high[c]
            low[c], high[c] = value if value < below else below, value if value > above else above
            count[c] += np.int32(value == value)
    for c in range(len(least)):
        least[c], greatest[c], present[c] = low[c], high[c], present[c] + count[c]


def with_counts(pieces: Iterable[Any], copies: Array | None) -> Iterator[tuple[Any, Array]]:
    """Yield each piece with how often each of its rows counts."""
    start = 0
    for piece in pieces:
        yield piece, np.ones(len(piece), np.int64) if copies is None else copies[start : start + len(piece)]
        start += len(piece)


def column_means(pieces: Iterable[Array], largest: Array, present: Array, copies: Array | None = None) -> Array:
    """Return each column's mean, leaving out NaN. `largest` bounds the magnitudes, and `present` counts all `copies`.

    Values are cut into limbs, which are integers of 30 bits, down to 2^-120 of `largest`. Unlike floats, integers add
    up alike in any order.
    """
    exponent = np.frexp(largest)[1]
    sums = np.zeros((_LIMBS, len(largest)), np.int64)
    for piece, count in with_counts(pieces, copies):
        for summed, limb in zip(sums, split_into_limbs(piece, exponent), strict=True):
            summed += (limb if copies is None else limb * count[:, None]).sum(axis=0)
    return means_from_limbs(sums, present, exponent)


def split_into_limbs(values: Array, exponent: Array) -> Iterator[Array]:
    """Yield the limbs of values below 2^exponent, the most significant first. NaN counts as 0."""
    rest = np.ldexp(np.where(np.isnan(values), np.float64(0), values), -exponent)
    for _ in range(_LIMBS):
        rest *= 2.0**_LIMB_BITS
        whole = np.rint(rest)
        yield whole.astype(np.int64)
        rest -= whole


def means_from_limbs(sums: Array, present: Array, exponent: Array) -> Array:
    """Return means from each column's summed limbs. Python's integers are exact, and their quotient is rounded once."""
    totals = sum(summed.astype(object) << _LIMB_BITS * at for at, summed in enumerate(sums[::-1]))
    divisors = present.clip(1).astype(object) << _LIMB_BITS * _LIMBS
    return np.asarray(np.ldexp((totals / divisors).astype(float), exponent))


def _column_modes(pieces: Iterable[Array], greatest: Array, copies: Array | None) -> Array:
    """Return each column's commonest code; of equals, the lowest. An empty column gets -1, which is no category."""
    counts = [np.zeros(int(code) + 1) for code in greatest]
    for piece, of_rows in with_counts(pieces, copies):
        for count, codes in zip(counts, piece.T, strict=True):
            count += np.bincount(np.nan_to_num(codes).astype(np.int64), of_rows * ~np.isnan(codes), len(count))
    return np.array([count.argmax() if count.any() else -1 for count in counts], np.float64)


class _Sorted(NamedTuple):
    """One column's values without the missing ones, as rising float64."""

    value: Array
    before: Array
    """How many rows count before each value, and then in all."""

    def at(self, positions: Array) -> Array:
        """Return the values at some positions, where each value stands as often as its row counts."""
        return np.asarray(self.value[np.searchsorted(self.before[:-1], positions, "right") - 1])


class Ranks(NamedTuple):
    """Maps one column's values to ranks. Between two knots they are interpolated, and beyond the ends they are flat."""

    value: Array
    """The knots: rising training values, with the least and the greatest."""
    rank: Array
    """Twice the mean rank of each value's rows, less that of the least. Whole numbers keep equal steps equal."""

    @classmethod
    def from_sorted(cls, column: _Sorted) -> "Ranks":
        value = np.unique(column.value) if len(column.value) else np.zeros(1)
        if len(value) > KNOTS:
            value = np.unique(column.at(np.arange(KNOTS) * (column.before[-1] - 1) // (KNOTS - 1)))
        twice = column.before[np.searchsorted(column.value, value)]
        twice += column.before[np.searchsorted(column.value, value, "right")]
        return cls(value, (twice - twice[0]).astype(np.float64))

    def __call__(self, values: Array) -> Array:
        # The slope between two knots that are 1e-300 apart overflows, hence the limit.
        return np.asarray(np.minimum(np.interp(values, self.value, self.rank), self.rank[-1]))


def _quartiles(column: _Sorted) -> list[float]:
    if not len(column.value):
        return [0.0] * 3
    fractions, below = np.modf(np.array([0.25, 0.5, 0.75]) * (column.before[-1] - 1))
    return [np.quantile(column.at(at + np.arange(2)), part) for at, part in zip(below, fractions, strict=True)]


def _sorted_columns(pieces: Pieces, present: Array, copies: Array | None) -> Iterator[_Sorted]:
    """Yield each of the first `len(present)` columns."""
    step, once = max(1, SORTED_VALUES // int(present.max(initial=1))), np.arange(present.max(initial=0) + 1.0)
    for start in range(0, len(present), step):
        batch = slice(start, min(start + step, len(present)))
        columns = np.concatenate([piece[:, batch].T.copy() for piece in pieces()], axis=1)
        for column, count in zip(columns, present[batch], strict=True):
            before = once[: count + 1] if copies is None else np.append(0.0, copies[column.argsort()[:count]].cumsum())
            column.sort()  # NaN sorts last.
            yield _Sorted(column[:count].astype(np.float64), before)
