"""What a predictor of k learns from, what it is asked about, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass

from everyk.arrays import Array

DEPTH = 200
"""The neighbours to find for each row, unless the largest k is larger or the training rows are fewer."""

SAMPLE = 20_000
"""The most training rows whose columns and neighbours a fit sees."""


@dataclass(frozen=True)
class MetaFeatures:
    """What is known of m rows without their own labels."""

    numeric: Array
    """(m, p) float64, imputed and min-max scaled on the training rows; p may be 0."""
    nominal: Array
    """(m, q) int32 codes, imputed; q may be 0, and a code may be one that no training row has."""
    neighbour: Array
    """(m, depth) positions in the arrays of `Training`, nearest first, never the row itself."""
    distance: Array
    """(m, depth) the distances to those neighbours."""
    enemy: Array
    """(m,) the distance to the nearest training row whose class differs from the nearest neighbour's, or inf."""

    def __len__(self) -> int:
        return len(self.neighbour)

    def __getitem__(self, which: Array | slice) -> "MetaFeatures":
        return MetaFeatures(**{name: values[which] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Training:
    """What is known of the n training rows of one fold."""

    k: Array
    """(n_k,) the values of k, rising."""
    good: Array
    """(n, n_k) whether each k classifies each row correctly."""
    label: Array
    """(n,) class codes."""
    n_classes: int
    sample: Array
    """(s,) the positions of at most `SAMPLE` training rows: all of them if n <= `SAMPLE`."""
    rows: MetaFeatures | None
    """The sampled rows. Fitting needs them; applying a model does not."""
    seed: int


@dataclass(frozen=True)
class Choice:
    """A model's answer for m rows."""

    k_index: Array
    """(m,) positions in `Training.k`."""
    predicted: Array | None = None
    """(m,) class codes, from a predictor that names the class itself."""


Model = Callable[[MetaFeatures, Training], Choice]
"""A fitted predictor: small, picklable and thread-safe. A row's answer does not depend on the rest of its batch."""
