"""The probability from which the positive class is predicted, chosen on held-out rows."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.voting.calibration import Probabilities
from everyk.voting.conformal import Sample

RECALLS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The table has the highest cutoff that reaches each of these recalls, beside the chosen cutoff and 0.5."""
COLUMNS = ("cutoff", "precision", "recall", "f1", "balanced", "flagged")
"""The table's columns. `balanced` is balanced accuracy, and `flagged` the fraction of rows that are called positive."""


@dataclass(frozen=True, eq=False)
class Cutoff:
    """Predicts the class `positive` where its probability is at least `value`."""

    value: float
    positive: int
    scores: Array
    """The `COLUMNS` on the held-out rows, at some rising cutoffs."""

    @classmethod
    def fit(
        cls,
        probability: Array,
        is_positive: Array,
        wanted: float | str,
        positive: int,
        weight: Array | None = None,
        unit: Array | None = None,
    ) -> "Cutoff":
        """Choose a cutoff from the positive class's probability for held-out rows, as the option `cutoff` asks."""
        rows = Sample.of(probability, weight, unit)
        is_positive = is_positive if weight is None else is_positive[weight > 0]
        if is_positive.all() or not is_positive.any():
            raise EverykError(
                f"{option('cutoff')} is tried on held-out training rows, and {'all' if is_positive.any() else 'none'} "
                f"of them are of the positive class. Add rows, or name another {option('positive')}."
            )
        # Probabilities that differ only by rounding are one level. A cutoff lies in the gap below each level.
        levels = np.unique(rows.values)
        starts = np.diff(levels, prepend=-1) > 1e-9
        levels, below = levels[starts], np.append(0, levels[:-1])[starts]

        def cutoff_at(place: int) -> float:
            return _shortest_between(float(below[place]), float(levels[place])) if place else 0.0

        curve = _scores(rows, is_positive, levels)
        value = cutoff_at(_choose(wanted, curve, rows, is_positive)) if isinstance(wanted, str) else wanted
        shown = [cutoff_at(int(np.count_nonzero(curve["recall"] >= recall - 1e-9)) - 1) for recall in RECALLS]
        table = _scores(rows, is_positive, np.unique([*shown, value, 0.5]))
        return cls(value, positive, np.column_stack([*table.values()]))

    def table(self) -> dict[str, Array]:
        """Return the held-out scores by cutoff. The precision is NaN where no row is called positive."""
        return dict(zip(COLUMNS, self.scores.T, strict=True))

    def __call__(self, probabilities: Probabilities, predicted: Array) -> Array:
        """Return each row's class. Below the cutoff, a positive or undecided row gets the likeliest other class."""
        reached = probabilities.column(self.positive) >= self.value
        if (open_ := ~reached & ((predicted == self.positive) | (predicted < 0))).any():
            predicted = np.where(open_, probabilities.likeliest(predicted, without=self.positive), predicted)
        return np.where(reached, self.positive, predicted)


def _scores(rows: Sample, is_positive: Array, cutoffs: Array) -> dict[str, Array]:
    """Return the `COLUMNS` at some rising cutoffs."""
    reached = cutoffs.searchsorted(rows.values, "right")
    true, false = (
        np.bincount(reached, rows.weight * own, len(cutoffs) + 1)[::-1].cumsum()[::-1]
        for own in (is_positive, ~is_positive)
    )
    positives, negatives, true, false = true[0], false[0], true[1:], false[1:]
    with np.errstate(invalid="ignore"):
        precision, recall = true / (true + false), true / positives
    f1, balanced = 2 * true / (true + false + positives), (recall + 1 - false / negatives) / 2
    flagged = (true + false) / (positives + negatives)
    return dict(zip(COLUMNS, (cutoffs, precision, recall, f1, balanced, flagged), strict=True))


def _choose(wanted: str, curve: dict[str, Array], rows: Sample, is_positive: Array) -> int:
    """Return the place of the wanted cutoff on the curve."""
    name, _, number = wanted.partition("=")
    if not number:
        return int(curve[name].argmax())
    if name == "recall":
        misses = Sample(-rows.values, rows.weight, rows.unit)[is_positive]
        misses.require(float(number), option("cutoff", wanted), " of the positive class")
        return int(curve["cutoff"].searchsorted(-misses.bound(float(number)), "right")) - 1
    # The lowest cutoff that just reaches a precision does so partly by luck. So each must reach it with a margin of
    # about a standard error: this is the lower end of Wilson's interval.
    n, seen = curve["flagged"] * rows.units, curve["precision"]
    assured = (n * seen + 0.5 - np.sqrt(n * seen * (1 - seen) + 0.25)) / (n + 1)
    if not len(reaching := np.flatnonzero(assured >= float(number))):
        raise EverykError(
            f"{option('cutoff', wanted)} is out of reach. The held-out training rows support a precision of at most "
            f"{np.floor(100 * max(assured.max(), 0)) / 100:g}. Ask for less."
        )
    return int(reaching[0])


def _shortest_between(low: float, high: float) -> float:
    """Return a number with few digits that lies well between two others, so that a cutoff is printed exactly."""
    rounded = (round((low + high) / 2, digits) for digits in range(1, 16))
    return next(each for each in rounded if abs(each - (low + high) / 2) < 0.4 * (high - low))
