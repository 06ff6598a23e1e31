"""Fitting a metric's scaling and imputation to training rows, which may come in pieces."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from everyk.arrays import Array
from everyk.kernels.distance import ROUNDOFF
from everyk.kernels.moments import Extent, means, modes
from everyk.kernels.space import Form, Space

PROBE = 255
"""Rows enough to place the centre and to see whether products can tell neighbours apart."""
PRODUCTS_FROM = 1 << 18
"""With fewer values in the training rows, products save less time than it takes to load their kernel."""


@dataclass(frozen=True)
class Recipe:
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

    @property
    def learns(self) -> bool:
        """Whether different training rows can give different distances."""
        return self.gaps or (self.n_numeric > 0 and (self.metric == "gower" or self.scale != "none"))

    def fit(self, pieces: Callable[[], Iterable[Array]], extent: Extent | None = None) -> Space:
        """The space of the rows that each call of `pieces` yields."""
        p, gower, cosine = self.n_numeric, self.metric == "gower", self.metric == "cosine"
        scale = "minmax" if gower else self.scale
        imputes = self.gaps and self.missing == "impute" and not gower
        extent = extent or Extent.of(pieces(), self.n_columns)
        least, greatest, present = extent.least[:p], extent.greatest[:p], extent.present[:p]
        origin, unit, fill = least, greatest - least, None
        if imputes or scale == "standard":
            mean = means((piece[:, :p] for piece in pieces()), np.maximum(-least, greatest), present)
        if imputes:
            fill = np.append(mean, modes((piece[:, p:] for piece in pieces()), extent.greatest[p:]))
        if scale == "standard":
            exponent = np.frexp(unit)[1]  # In units of about the range, squares do not underflow.
            squares = (np.ldexp(piece[:, :p] - mean, -exponent) ** 2 for piece in pieces())
            origin, unit = mean, np.ldexp(np.sqrt(means(squares, np.ones(p), present)), exponent)
        usable = unit >= np.finfo(float).tiny
        weight = (present > 0) * 1.0 if scale == "none" else np.where(usable, 1 / np.where(usable, unit, 1), 0.0)
        rescale = None
        if cosine and (scale != "none" or not present.all()):
            rescale = (np.zeros(p) if scale == "none" else origin, weight)
        squared, gaps = self.metric in ("euclidean", "cosine"), self.gaps and not imputes
        space = Space(
            Form(p, squared, cosine, gower, gaps, gain=1.0, product=False),
            weight=np.ones(p) if cosine else weight,
            least=least,
            centre=np.zeros(p),
            dtype=np.dtype(np.float32 if self.compact and fill is None and rescale is None else np.float64),
            fill=fill,
            rescale=rescale,
        )
        return _tuned(space, next(iter(pieces())), int(extent.present.sum()))


def _tuned(space: Space, rows: Array, size: int) -> Space:
    """Choose what makes shortlists short. No result depends on it."""
    form = space.form
    if not form.n_numeric:
        return space
    probe = rows[np.random.default_rng(0).integers(len(rows), size=PROBE)] if len(rows) > PROBE else rows
    points = space.points(probe, np.zeros(len(probe)))
    with np.errstate(invalid="ignore", over="ignore"):
        values = points.values[:, : form.n_numeric] * points.factor[:, None]
        middle = (np.isfinite(values).sum(axis=0) - 1).clip(0) // 2  # NaN sorts last.
        centre = np.nan_to_num(np.sort(values, axis=0)[middle, np.arange(form.n_numeric)])
        placed = np.nan_to_num((values - centre) * space.weight)
    spread = float(np.median(np.abs(placed).max(axis=1)))
    plain = form.n_numeric == rows.shape[1] and not form.gaps
    gain = 1 / spread if not form.gower and (spread > 1e6 or (plain and 1e-150 < spread < 1e-6)) else 1.0
    gain = min(gain, 1e308 / max(float(space.weight.max()), 1.0))  # Panels multiply by both at once.
    product = plain and form.squared and size >= PRODUCTS_FROM and not _blurred(placed * gain)
    return replace(space, form=form._replace(gain=gain, product=product), centre=centre)


def _blurred(rows: Array) -> bool:
    """Whether the error of float32 products rivals the distances of neighbours, as it does in far-apart clusters."""
    with np.errstate(invalid="ignore", over="ignore"):
        square = (rows**2).sum(axis=1)
        apart = square[:, None] + square - 2 * rows @ rows.T
        nearest = np.where(apart > 1e-13 * square[:, None], apart, np.inf).min(axis=1)
        return bool((4 * square * (rows.shape[1] + 8) * ROUNDOFF > 0.02 * nearest).mean() > 0.1)
