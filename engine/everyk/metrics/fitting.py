"""Fitting a metric's scaling and imputation to training rows, which may come in pieces."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.metric import metric_named
from everyk.metrics.moments import Extent, means, modes
from everyk.metrics.quantiles import Ranks, quartiles, sorted_columns

CENTRE_ROWS = 255
"""The rows whose median is the centre."""


@dataclass(frozen=True)
class MetricOptions:
    """A metric before it has seen training rows."""

    metric: str
    scale: str
    missing: str
    n_numeric: int
    n_columns: int
    gaps: bool
    """Whether any training or test value is missing."""
    compact: bool
    """Whether float32 holds every value."""
    keeps_empty: bool = False
    """Whether a metric of unit rows accepts rows of zeros."""
    p: float = 2.0
    """The power of `minkowski`."""
    weights: tuple[float, ...] | None = None
    """Of each column, if the user gave some."""

    @property
    def learns(self) -> bool:
        """Whether different training rows can give different distances."""
        return self.gaps or (self.n_numeric > 0 and (metric_named(self.metric).scale or self.scale) != "none")

    def fit(self, pieces: Callable[[], Iterable[Array]], extent: Extent | None = None) -> FittedMetric:
        """Fit to the rows that each call of `pieces` yields. `extent` is theirs, if it is known already."""
        own = metric_named(self.metric).fit
        return own(self, pieces, extent) if own else with_centre(self.scaled(pieces, extent), pieces)

    def scaled(self, pieces: Callable[[], Iterable[Array]], extent: Extent | None) -> FittedMetric:
        """With the usual scaling and imputation, but no centre yet."""
        p, definition = self.n_numeric, metric_named(self.metric)
        scale = definition.scale or self.scale
        imputes = self.gaps and self.missing != "max" and not definition.skips_missing
        extent = extent or Extent.of(pieces(), self.n_columns)
        least, greatest, present = extent.least[:p], extent.greatest[:p], extent.present[:p]
        origin, unit, fill = least, greatest - least, None
        if imputes or scale == "standard":
            mean = means((piece[:, :p] for piece in pieces()), np.maximum(-least, greatest), present)
        if imputes:
            nominal = (piece[:, p:] for piece in pieces()) if self.missing == "impute" else ()
            fill = np.append(mean, modes(nominal, extent.greatest[p:]))  # Of no rows, it is a category of its own.
        if scale == "standard":
            exponent = np.frexp(unit)[1]  # In units of about the range, squares do not underflow.
            squares = (np.ldexp(piece[:, :p] - mean, -exponent) ** 2 for piece in pieces())
            origin, unit = mean, np.ldexp(np.sqrt(means(squares, np.ones(p), present)), exponent)
        if scale == "robust":
            low, origin, high = np.reshape([*map(quartiles, sorted_columns(pieces, present))], (p, 3)).T
            unit = np.where(high > low, high - low, unit)
        ranks = tuple(map(Ranks.of, sorted_columns(pieces, present))) if scale == "rank" else ()
        if ranks:
            origin, unit = np.zeros(p), np.array([each.rank[-1] for each in ranks])
        weight, rescale = weights_of(scale, unit, present), None
        if definition.unit_rows and (scale != "none" or not present.all()):
            rescale = (np.zeros(p) if scale == "none" else origin, weight)
        is_compact = self.compact and fill is None and rescale is None and not ranks
        metric = FittedMetric(
            self.metric,
            self.n_columns,
            gaps=self.gaps and not imputes,
            weight=np.ones(p) if definition.unit_rows else weight,
            least=least,
            centre=np.zeros(p),
            dtype=np.dtype(np.float32 if is_compact else np.float64),
            fill=fill,
            rescale=rescale,
            keeps_empty=self.keeps_empty,
            ranks=ranks,
        )
        return metric if self.weights is None else metric.weighted(np.array(self.weights))


def weights_of(scale: str, unit: Array, present: Array) -> Array:
    """What multiplies each column's differences. A column without values, or a scaled one without spread, gets 0."""
    usable = unit >= np.finfo(float).tiny
    return (present > 0) * 1.0 if scale == "none" else np.where(usable, 1 / np.where(usable, unit, 1), 0.0)


def with_centre(metric: FittedMetric, pieces: Callable[[], Iterable[Array]]) -> FittedMetric:
    """Choose the centre and the gain, which keep the back ends' rounding errors small. No result depends on them."""
    p, rows = metric.n_numeric, next(iter(pieces()))
    if not p:
        return metric
    some = rows[np.random.default_rng(0).integers(len(rows), size=CENTRE_ROWS)] if len(rows) > CENTRE_ROWS else rows
    with np.errstate(invalid="ignore", over="ignore"):
        values = metric.numeric(metric.points(some))
        middle = (np.isfinite(values).sum(axis=0) - 1).clip(0) // 2  # NaN sorts last.
        centre = np.nan_to_num(np.sort(values, axis=0)[middle, np.arange(p)])
        spread = float(np.median(np.abs(np.nan_to_num((values - centre) * metric.weight)).max(axis=1)))
    extreme = spread > 1e6 or (metric.plain and 1e-150 < spread < 1e-6)
    extreme |= metric.definition.norm == "power" and spread > 1e-150  # Powers soon leave the range.
    gain = 1 / spread if extreme and not metric.definition.skips_missing else 1.0
    gain = min(gain, 1e308 / max(float(metric.weight.max()), 1.0))  # Back ends multiply by both at once.
    return replace(metric, centre=centre, gain=gain)
