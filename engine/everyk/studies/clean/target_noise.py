"""How strongly its neighbours contradict each target of a regression."""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.scoring.recommendation import choose_best
from everyk.scoring.runs import Run, train_positions

FEWEST, MOST = 9, 51
"""The neighbours that are asked: as many as the best k, within these limits, and as far as they are stored."""
NORMAL = 1.4826
"""The standard deviation of a normal distribution, over its median absolute deviation."""
SUSPECT = 4.0
"""The score from which a target counts as suspect."""


class TargetNoise(NamedTuple):
    score: Array
    """(examples,) how many typical errors the target lies from `suggested`."""
    suggested: Array
    """The median of the neighbours' targets. Unlike a mean, it is not dragged along by a wrong one among them."""
    depth: int


def target_noise(run: Run) -> TargetNoise:
    return run.keep("target_noise", lambda: _estimate(run))


def _estimate(run: Run) -> TargetNoise:
    """A typical error is half that of all examples, and half the spread of this one's neighbours, in variance."""
    depth = min(int(np.clip(choose_best(run).k, FEWEST, MOST)), len(run.read("nth")))
    suggested, spread = np.empty((2, run.examples))
    for rows, (neighbour,) in run.blocks("neighbour", nth=np.arange(depth)):
        targets = run.train_truth[train_positions(run, neighbour)]
        suggested[rows] = np.median(targets, axis=1)
        spread[rows] = np.median(np.abs(targets - suggested[rows, None]), axis=1)
    off = np.abs(run.truth - suggested)
    overall = np.median(off) or off.mean() or 1.0  # The median is 0 where most targets are met exactly.
    return TargetNoise(off / (NORMAL * np.hypot(spread, overall) / np.sqrt(2)), suggested, depth)
