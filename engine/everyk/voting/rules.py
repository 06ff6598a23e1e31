"""The voting rules. A rule is a name in `options/choices.py`, and an entry in `RULES`.

A rule weighs the k places. What tied rows then get of those weights is the same for all rules; see `voter_weights`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.options.choices import CustomRule
from everyk.options.studies import Voting
from everyk.voting import running
from everyk.voting.voters import Voters

MARGIN = 1e-6
"""How far kknn keeps a relative distance from 0 and from 1, and the (k+1)-th distance from 0."""
CELLS = 1 << 15
"""Places that are weighed at once, so that their weights stay in the processor's cache."""
_LARGEST = np.finfo(np.float64).max


@dataclass(frozen=True)
class Places:
    """The k nearest places of m queries."""

    voters: Voters
    k: int
    settings: Voting

    @cached_property
    def distance(self) -> Array:
        """(m, k). One that overflowed is the largest float, so that it can be divided."""
        return np.asarray(np.minimum(self.voters.distance[:, : self.k], _LARGEST))

    @cached_property
    def u(self) -> Array:
        """(m, k) the distances over that of neighbour k + 1."""
        relative = self.distance / self.voters.after(self.k).clip(MARGIN, _LARGEST)[:, None]
        return np.asarray(relative.clip(MARGIN, 1 - MARGIN, out=relative))

    @cached_property
    def parabola(self) -> Array:
        return np.asarray(1 - self.u * self.u)


@dataclass(frozen=True)
class Rule:
    weights: Callable[[Places], Array]
    """(m, k), or (k,) if all queries have the same. None is negative, and each query has one above 0."""
    steady: bool = False
    """Whether a place has the same weight at every k, so that one call serves them all."""
    sees_next: bool = False
    """Whether it needs the distance of neighbour k + 1, so that the search must go one deeper."""
    needs_columns: bool = False
    targets: tuple[str, ...] = ("classes", "numbers")
    average: str = "mean"
    """What it makes of numbers: a key of `averages.AVERAGES`."""
    case: int | None = None
    """Its case in `running.weight_of`, if classes can vote under it in a single pass. That is only faster."""


def _equal(places: Places) -> Array:
    return np.ones(places.k)


def _inverse(places: Places) -> Array:
    distance = places.distance
    return np.asarray(np.divide(distance[:, :1], distance, out=np.ones_like(distance), where=distance > 0))


def _dudani(places: Places) -> Array:
    ahead = places.distance[:, -1:] - places.distance
    return np.asarray(np.divide(ahead, ahead[:, :1], out=np.ones_like(ahead), where=ahead[:, :1] > 0))


def _softmax(places: Places) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp((places.distance[:, :1] - places.distance) / places.settings.temperature))


def _gaussian(places: Places) -> Array:
    quantile = NormalDist().inv_cdf(1 / (2 * (places.k + 1)))
    return np.asarray(np.exp(places.u * places.u * (-quantile * quantile / 2)))


def _optimal(places: Places) -> Array:
    """Samworth (2012)."""
    k, p = places.k, places.voters.columns
    return np.asarray(1 + p / 2 - p / (2 * k ** (2 / p)) * np.diff(np.arange(k + 1) ** (1 + 2 / p)))


RULES = {
    "majority": Rule(_equal, steady=True, case=running.MAJORITY),
    "inverse": Rule(_inverse, steady=True, case=running.INVERSE),
    "inverse-square": Rule(lambda places: _inverse(places) ** 2, steady=True, case=running.INVERSE_SQUARE),
    "dudani": Rule(_dudani, case=running.DUDANI),
    "softmax": Rule(_softmax, steady=True, case=running.SOFTMAX),
    "threshold": Rule(_equal, steady=True, targets=("classes",), case=running.THRESHOLD),
    "triangular": Rule(lambda places: 1 - places.u, sees_next=True),
    "epanechnikov": Rule(lambda places: places.parabola, sees_next=True),
    "biweight": Rule(lambda places: places.parabola**2, sees_next=True),
    "triweight": Rule(lambda places: places.parabola**2 * places.parabola, sees_next=True),
    "cos": Rule(lambda places: np.cos(places.u * (np.pi / 2)), sees_next=True),
    "gaussian": Rule(_gaussian, sees_next=True),
    "rank": Rule(lambda places: np.arange(places.k, 0.0, -1)),
    "optimal": Rule(_optimal, needs_columns=True),
    "median": Rule(_equal, steady=True, targets=("numbers",), average="median"),
}


def rule_named(name: str) -> Rule:
    return Rule(partial(_own_weights, name)) if isinstance(name, CustomRule) else RULES[name]


def sees_next(rules: Iterable[str]) -> bool:
    """Whether the search must go one deeper than the largest k."""
    return any(rule_named(name).sees_next for name in rules)


def place_weights(rule: Rule, places: Places) -> Array:
    """(m, k), or (1, k) if all queries have the same, as kernels take them."""
    return np.require(rule.weights(places), np.float64, ["C", "W"]).reshape(-1, places.k)


def voter_weights(rule: str, k: int, voters: Voters, settings: Voting) -> tuple[Array, Array]:
    """Each listed neighbour's share of the weight at k, (m, depth); and that of each further row of the edge, (m,).

    Class weights are left out. Tied rows share the weights of their places, or under `ties=all` each gets the mean.
    """
    (m, depth), tally = voters.label.shape, voters.tally(settings.ties)
    weights = np.broadcast_to(place_weights(rule_named(rule), Places(voters, k, settings)), (m, k))
    sizes = np.zeros(m * depth, np.int64)
    sizes[np.repeat(np.arange(m) * depth, np.diff(tally.first)) + tally.place] = tally.size
    starts = np.flatnonzero(sizes)
    size, listed = sizes[starts], np.diff(starts, append=m * depth)
    each = np.add.reduceat(np.pad(weights, ((0, 0), (0, depth - k))).ravel(), starts)
    each /= np.minimum(size, k - starts % depth).clip(1) if settings.ties == "all" else size
    each /= np.bincount(starts // depth, each * size)[starts // depth]
    shares = np.repeat(each, listed).reshape(m, depth)
    return shares, shares[:, -1] * (settings.ties != "order")


def in_cache(voters: Voters) -> Iterator[tuple[slice, Voters]]:
    """A few queries at a time."""
    step = max(1, CELLS // voters.label.shape[1])
    for start in range(0, len(voters), step):
        yield slice(start, start + step), voters[start : start + step]


def _own_weights(rule: CustomRule, places: Places) -> Array:
    """Infinite weights silence the finite ones, as under `inverse`. If all of a query's are 0, they count alike."""
    with np.errstate(divide="ignore"):
        answer = rule.function(places.distance.copy())
    weights = np.asarray(answer)
    if weights.shape != places.distance.shape or weights.dtype.kind not in "biuf":
        raise EverykError(
            f"The rule {str(rule)!r} got distances of shape {places.distance.shape}, and returned {weights.dtype} of "
            f"shape {weights.shape}. It must return a number for each distance."
        )
    weights = weights.astype(np.float64, copy=False)
    if not (sound := weights >= 0).all():
        raise EverykError(
            f"The rule {str(rule)!r} gave the weight {weights[~sound][0]:g} at the distance "
            f"{places.distance[~sound][0]:g}, with k={places.k}. Weights must be 0 or more."
        )
    top = weights.max(axis=1, keepdims=True)
    return np.asarray(np.divide(weights, top, out=(weights == top).astype(float), where=(top > 0) & (top < np.inf)))
