"""The examples that lie farthest from their neighbours."""

import numpy as np
import pandas as pd

from everyk.scoring.copies import depth_of
from everyk.scoring.findings import Finding, described, listed, owned_up, share_of
from everyk.scoring.runs import Results, Run

FEWEST, MOST, ROWS_FOR_EACH = 5, 51, 20
"""The neighbours that are asked: one for every twenty rows, within these limits. With many, outliers that resemble
each other cannot hide; with too many, a small class is all outliers."""
FENCE = 1.5
"""Tukey's: so many interquartile ranges above the upper quartile."""


def outliers(results: Results) -> pd.DataFrame:
    """Every example, those that lie farthest from their neighbours first.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Sweeps or neighbour graphs. Other results are skipped.

    Returns
    -------
    DataFrame
        A row for each example: `example`; `score`, which is `distance` over that of the median example; `distance`,
        the mean to its nearest rows; `outlier`, whether that lies beyond Tukey's fence; and any label, target and `id`.

    Examples
    --------
    >>> import everyk
    >>> graph = everyk.neighbours([[0], [1], [2], [3], [40], [4], [5], [6]])
    >>> everyk.tables.outliers(graph).query("outlier").example.tolist()
    [4]
    """
    return owned_up(listed(find_outliers, results))


def find_outliers(run: Run) -> Finding:
    depth = min(depth_of(run), int(np.clip(run.result.sizes["train_row"] // ROWS_FOR_EACH, FEWEST, MOST)))
    distance = np.concatenate([far.mean(axis=1) for _, (far,) in run.blocks("distance", nth=np.arange(depth))])
    # Where most examples have copies for all their neighbours, the others are judged among themselves.
    judged = distance if np.median(distance) or not distance.any() else distance[distance > 0]
    lower, median, upper = np.quantile(judged, [0.25, 0.5, 0.75])
    unit, fence = median or 1.0, (upper + FENCE * (upper - lower)) * (1 + 1e-9)
    at = np.argsort(-distance, kind="stable")
    columns = {"example": run.read("example")[at], "score": distance[at] / unit, "distance": distance[at]}
    frame = pd.DataFrame(columns | {"outlier": distance[at] > fence} | described(run, at))
    nearest = f"mean distance to the {depth} nearest rows" if depth > 1 else "distance to the nearest row"
    meaning = (
        f"Score: the {nearest}, over that of the median example. Unusual: above {fence / unit:.3g}, which is Tukey's "
        "fence. The tails of sound data pass it too."
    )
    lacks = f"With only {depth} stored, outliers that resemble each other hide. Run again with a larger k."
    headline = f"{share_of(int(frame['outlier'].sum()), run, 'lies', 'lie')} unusually far from the nearest rows."
    return Finding(frame, headline, meaning, (f"Too few neighbours. {lacks}",) * (depth < FEWEST))
