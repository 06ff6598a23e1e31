"""The `synthetic:` data sets, whose best possible classifier is known."""

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data.table import Table
from everyk.errors import EverykError, suggest
from everyk.options.reading import Reading

Sample = tuple[Array, Array, str]


def overlap(random: np.random.Generator) -> Sample:
    """Two unit squares that share a strip 2/15 wide, where any rule is wrong half the time."""
    shift = 13 / 15
    label = np.arange(1231) % 2
    points = random.random((len(label), 2))
    points[:, 0] += shift * label
    shared = np.mean((points[:, 0] >= shift) & (points[:, 0] <= 1))
    return points, label, f"The Bayes error is {1 / 15:.2%}; this sample's own is {shared / 2:.2%}."


def patchwork(random: np.random.Generator) -> Sample:
    """A fine clean checkerboard, which needs a small k, beside a coarse noisy half, which needs a large one."""
    points = random.random((3000, 2))
    checkerboard = (points * 16).astype(int).sum(axis=1) % 2
    noisy = (points[:, 1] > 0.5) ^ (random.random(len(points)) < 0.3)
    label = np.where(points[:, 0] < 0.5, checkerboard, noisy)
    return points, label, "The left half is a clean checkerboard; in the right half 30% of the labels are flipped."


SETS = {"overlap": overlap, "patchwork": patchwork}


def read_synthetic(name: str, reading: Reading) -> Table:
    if name not in SETS:
        raise EverykError(f"There is no data set synthetic:{name}. {suggest(name, SETS)}")
    points, label, note = SETS[name](np.random.default_rng(0))
    frame = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "class": label})
    return Table(f"synthetic:{name}", frame, layout=("Format: generated from a fixed seed",), notes=(note,))
