"""What a tuning tries. A space is a scale, a treatment of missing values, a metric and a weighting of the columns.

Weights are learnt in two ways. One is each column's mutual information with the target. The other is a diagonal
neighbourhood components analysis (NCA), a gradient descent to weights under which near rows predict each other.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.metrics.distances import metric_named
from everyk.studies.base.data import StudyData
from everyk.studies.base.validation import columns_named, validate
from everyk.studies.tune import Tune

K = (1, 2, 3, 5, 7, 10, 14, 20, 28, 40, 56)
SCALES = ("minmax", "rank", "standard")
METRICS = ("euclidean", "manhattan")
MOST_LEFT_OUT = 3e12
"""`leave_out=auto` leaves out no column if that would take more than about this many differences."""

MAX_LEARNT_COLUMNS = 100
"""The most columns whose weights NCA learns. If there are more, it takes those with the most information."""
MIN_WEIGHT = 0.02
"""A column that has less than this fraction of the largest weight is left out."""
NCA_ROUNDS = {"learnt lightly": 15, "learnt": 40}
"""The weightings that NCA learns, and the rounds of descent of each."""
LEARNING_RATE = 0.1
"""About the most that a weight's logarithm moves in a round."""
SMOOTHING = 0.05
"""This is added to the probability of a row's own class, so that a wrong label cannot pull without limit."""
MAX_BINS = 10
SHUFFLES = 3

Descent = Callable[[Array, tuple[int, ...]], list[Array]]
"""A function that takes weights to start at and rising numbers of rounds, and returns the weights after each."""


class Space(NamedTuple):
    scale: str
    missing: str
    metric: str
    weighting: str


def resolve_tuning(data: StudyData, settings: Tune) -> Tune:
    """Check the settings against the data, and fill in the scales, metrics and class weights that were left open."""
    train, given = data.train, settings.model_fields_set
    if not metric_named(settings.metric).takes_weights:
        raise EverykError(f"{settings.metric} has no scale and no weights to tune. Use sweep, for k and the rule.")
    for one, several in (("scale", settings.scales), ("metric", settings.metrics)):
        if one in given and several and getattr(settings, one) not in (*several, "auto"):
            raise EverykError(f"Give {option(one)} to fix the {one}, or {option(one + 's')} to try several, not both.")
    settings = settings.model_copy(update={"class_weight": "balanced" if settings.balances else "none"})
    fixes_scale = settings.scale != "auto" or settings.missing == "max" or not train.columns.numeric
    scales = settings.scales or ((data.scale,) if fixes_scale else tuple(dict.fromkeys((data.scale, *SCALES))))
    is_embedding = not train.columns.tabular and not train.columns.nominal and data.d > MAX_LEARNT_COLUMNS // 2
    usual = (*METRICS, "cosine") if is_embedding and settings.missing != "max" else METRICS
    metrics = settings.metrics or ((settings.metric,) if "metric" in given else usual)
    angular = [name for name in metrics if metric_named(name).unit_rows]
    if angular and train.columns.nominal:
        raise EverykError(f"metrics: {angular[0]} takes numeric columns only, and {train.name} has nominal ones.")
    if settings.missing == "max" and (angular or scales != ("minmax",)):
        raise EverykError("missing=max needs the scale minmax, and metrics other than cosine or correlation.")
    return validate(settings, train, data.columns).model_copy(update={"scales": scales, "metrics": metrics})


def list_spaces(data: StudyData, settings: Tune) -> tuple[Space, ...]:
    """Return the spaces of resolved settings. Missing values in nominal columns are also tried as a category."""
    assert settings.scales and settings.metrics
    present = data.profiles[0].extent.present[data.metric_options.n_numeric :]
    tries_category = settings.missing == "impute" and (present < len(data.train)).any()
    spaces = (
        Space(definition.scale or scale, settings.missing if definition.skips_missing else missing, metric, weighting)
        for missing in (("impute", "category") if tries_category else (settings.missing,))
        for scale in settings.scales
        for metric, definition in zip(settings.metrics, map(metric_named, settings.metrics), strict=True)
        for weighting in weighting_names(int(np.count_nonzero(starting_weights(data))))
    )
    return tuple(dict.fromkeys(spaces))


def starting_weights(data: StudyData) -> Array:
    """Return the user's weights, with 0 for each constant column. A gap that is not imputed counts as a value."""
    extent, options = data.profiles[0].extent, data.metric_options
    given, is_numeric = np.array(options.weights or np.ones(data.d)), np.arange(data.d) < options.n_numeric
    has_gaps = (extent.present > 0) & (extent.present < len(data.train))
    weights = given * ((extent.least < extent.greatest) | (has_gaps & (~is_numeric | (options.missing == "max"))))
    return np.asarray(weights if weights.any() else given)


def features_to_leave_out(data: StudyData, settings: Tune) -> dict[str, list[int]]:
    """Return the features to do without, one at a time, each with its columns of the matrix."""
    train, wanted = data.train, settings.leave_out
    if wanted == ("none",):
        return {}
    counts = np.array(data.metric_options.weights or np.ones(data.d)) > 0
    names = (train.columns.kinds or train.columns.names) if wanted in (("auto",), ("all",)) else wanted
    named = columns_named(train, names, "leave_out")
    features = {name: columns for name, columns in named.items() if 0 < counts[columns].sum() < counts.sum()}
    if wanted == ("auto",) and (
        len(features) > MAX_LEARNT_COLUMNS or len(features) * len(train) ** 2 * data.d > MOST_LEFT_OUT
    ):
        data.note(
            f"Leaving out each of the {len(features):,} columns would take long. {option('leave_out')} names some, "
            "or all."
        )
        return {}
    return features


def weighting_names(columns: int) -> tuple[str, ...]:
    """Name the weightings that are tried on so many columns, the plainest first."""
    if columns == 1:
        return ("equal",)
    return ("equal", "information", *(f"best {n}" for n in _subset_sizes(columns)), *NCA_ROUNDS)


def candidate_weights(given: Array, information: Array, descend: Descent) -> Array:
    """Return (weightings, d) weights, in the order of `weighting_names`. All start from the user's `given` ones."""
    columns = int(np.count_nonzero(given))
    if columns == 1:
        return given[None]
    relevance = information * (given > 0)
    relevance = relevance / relevance.max() if relevance.any() else (given > 0) * 1.0
    rank = np.argsort(np.lexsort((given == 0, -relevance)))
    by_information = np.sqrt(relevance + MIN_WEIGHT)
    factors = [by_information, *((rank < n) & (relevance > 0) for n in _subset_sizes(columns))]
    start = given if columns <= MAX_LEARNT_COLUMNS else given * by_information * (rank < MAX_LEARNT_COLUMNS)
    learnt = [*(given * factor for factor in factors), *descend(start, tuple(NCA_ROUNDS.values()))]
    return np.array([given, *map(_round_weights, learnt)])


def _subset_sizes(columns: int) -> list[int]:
    """Return how many of the most informative columns each of the weightings `best n` keeps."""
    few = [n for n in (32, 16, 8, 4) if n < columns // 4] if columns > MAX_LEARNT_COLUMNS // 2 else []
    return [n for n in ((columns + 1) // 2, columns // 4, *few) if n]


def _round_weights(weights: Array) -> Array:
    """Scale weights to at most 1 and round them to two decimals, so that they are tried just as they are printed."""
    relative = weights / weights.max()
    return np.where(relative < MIN_WEIGHT, 0.0, relative.round(2))


def mutual_information(values: Array, n_numeric: int, target: Array) -> Array:
    """Return each column's mutual information with the target, less what it has with shuffled targets; at least 0.

    `values` is (n, d), with the numeric columns first. `target` holds classes as integers, or numbers as floats.
    Numbers are cut into bins of about equal size, and missing values have a bin of their own.
    """
    n = len(values)
    bins = min(MAX_BINS, max(2, math.isqrt(n) // 3))
    label = _quantile_bins(target, bins) if target.dtype.kind == "f" else np.unique(target, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    labels = np.stack([label, *(rng.permutation(label) for _ in range(SHUFFLES))])
    classes, information = int(label.max()) + 1, np.empty(values.shape[1])
    x_log_x = np.arange(n + 1) * np.log(np.arange(n + 1).clip(1))
    for at, column in enumerate(values.T):
        code = _quantile_bins(column, bins) if at < n_numeric else np.unique(column, return_inverse=True)[1]
        # A shuffle changes neither margin, so only the joint entropies differ.
        count = np.bincount if (code.max() + 1) * classes <= 16 * n else lambda cells: np.unique_counts(cells).counts
        actual, *shuffled = (x_log_x[count(cells)].sum() for cells in code * classes + labels)
        information[at] = (actual - sum(shuffled) / SHUFFLES) / n
    return np.where(information > 1e-9, information, 0.0)


def _quantile_bins(column: Array, bins: int) -> Array:
    """Bin each value by the mean rank of the rows that have it, so that equal values stay together."""
    rising = np.sort(column)
    twice_rank = np.searchsorted(rising, column) + np.searchsorted(rising, column, "right")
    return np.where(np.isnan(column), bins, twice_rank * bins // (2 * len(column)))


def fit_diagonal_nca(
    differences: Array, target: Array, neighbour_target: Array, start: Array, rounds: tuple[int, ...]
) -> list[Array]:
    """Return the (d,) weights after each of so many `rounds` of Adam on their logarithms.

    `differences` (m, k, d) are the scaled differences between m rows and k neighbours of each. The targets, (m,) and
    (m, k), are classes as integers or numbers as floats. A neighbour votes with the weight exp(-manhattan distance).
    Stopping early keeps the weights near `start`.
    """
    m, k, d = differences.shape
    flat = differences.reshape(m * k, d)
    spread = float((flat @ start.astype(np.float32)).reshape(m, k).std(axis=1).mean())
    if not spread > 1e-20:
        return [start] * len(rounds)
    # Regression lowers the square of the vote's expected error; classification raises the log of its expected match.
    is_regression = target.dtype.kind == "f"
    if is_regression:
        outcome = ((neighbour_target - target[:, None]) / (target.std() or 1)).astype(np.float32)
    else:
        outcome = (neighbour_target == target[:, None]).astype(np.float32)
    weights, momentum, mean_square, snapshots = start / spread, np.zeros(d), np.zeros(d), []
    for done in range(1, rounds[-1] + 1):
        distance = (flat @ weights.astype(np.float32)).reshape(m, k)
        vote = np.exp((distance.min(axis=1, keepdims=True) - distance).clip(-30))
        vote /= vote.sum(axis=1, keepdims=True)
        expected = (vote * outcome).sum(axis=1, keepdims=True)
        slope = 2 * expected if is_regression else -1 / (expected + SMOOTHING)
        gradient = -((slope * vote * (outcome - expected)).ravel() @ flat) * weights / m
        momentum, mean_square = 0.8 * momentum + 0.2 * gradient, 0.9 * mean_square + 0.1 * gradient**2
        size = np.sqrt(mean_square / (1 - 0.9**done))
        # Unlike in plain Adam, a column with a faint gradient, which is mostly noise, moves less than the others.
        weights = weights * np.exp(-LEARNING_RATE * momentum / (1 - 0.8**done) / ((size + size.mean()) / 2 + 1e-30))
        if done in rounds:
            snapshots.append(weights)
    return snapshots
