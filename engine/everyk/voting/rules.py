"""The voting rules. A new rule is an entry in `RULES`, and its name in `options/choices.py`.

A rule weighs the k nearest places. What tied rows then get of those weights is the same for all rules; see
`voter_weights`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.options.choices import CustomRule
from everyk.options.studies import Voting
from everyk.voting.one_pass import DUDANI, INVERSE, INVERSE_SQUARE, MAJORITY, SOFTMAX, THRESHOLD
from everyk.voting.voters import Voters

MARGIN = 1e-6
"""How far R's kknn keeps a relative distance from 0 and from 1, and the (k+1)-th distance from 0."""
_LARGEST = np.finfo(np.float64).max


@dataclass(frozen=True)
class Places:
    """The k nearest places of m queries, which a rule weighs."""

    voters: Voters
    k: int
    settings: Voting

    @cached_property
    def distance(self) -> Array:
        """(m, k) the distances. One that overflowed is the largest float, so that it can be divided."""
        return np.asarray(np.minimum(self.voters.distance[:, : self.k], _LARGEST))

    @cached_property
    def relative(self) -> Array:
        """(m, k) the distances over that of neighbour k + 1."""
        relative = self.distance / self.voters.after(self.k).clip(MARGIN, _LARGEST)[:, None]
        return np.asarray(relative.clip(MARGIN, 1 - MARGIN, out=relative))

    @cached_property
    def parabola(self) -> Array:
        return np.asarray(1 - self.relative * self.relative)


@dataclass(frozen=True)
class Rule:
    """A rule's weights, and what it needs of a search and of a target."""

    weights: Callable[[Places], Array]
    """Returns (m, k), or (k,) if all queries have the same. None is negative, and each query has one above 0."""
    same_at_every_k: bool = False
    """Whether a place's weight does not depend on k, so that one call serves them all."""
    sees_next: bool = False
    """Whether it needs the distance of neighbour k + 1, so that the search must go one deeper."""
    needs_columns: bool = False
    """Whether it needs the number of columns."""
    targets: tuple[str, ...] = ("classes", "numbers")
    average: str = "mean"
    """What it makes of numbers: a key of `averages.AVERAGES`."""
    case: int | None = None
    """Its number in `one_pass`, if classes can vote under it at every k in one pass. That is only faster."""


def _equal(places: Places) -> Array:
    return np.ones(places.k)


def _inverse(places: Places) -> Array:
    distance = places.distance
    return np.asarray(np.divide(distance[:, :1], distance, out=np.ones_like(distance), where=distance > 0))


def _dudani(places: Places) -> Array:
    lead = places.distance[:, -1:] - places.distance
    return np.asarray(np.divide(lead, lead[:, :1], out=np.ones_like(lead), where=lead[:, :1] > 0))


def _softmax(places: Places) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp((places.distance[:, :1] - places.distance) / places.settings.temperature))


def _gaussian(places: Places) -> Array:
    quantile = NormalDist().inv_cdf(1 / (2 * (places.k + 1)))
    return np.asarray(np.exp(places.relative * places.relative * (-quantile * quantile / 2)))


def _optimal(places: Places) -> Array:
    """Return the optimal weights of Samworth (2012)."""
    k, p = places.k, places.voters.columns
    return np.asarray(1 + p / 2 - p / (2 * k ** (2 / p)) * np.diff(np.arange(k + 1) ** (1 + 2 / p)))


RULES = {
    "majority": Rule(_equal, same_at_every_k=True, case=MAJORITY),
    "inverse": Rule(_inverse, same_at_every_k=True, case=INVERSE),
    "inverse-square": Rule(lambda places: _inverse(places) ** 2, same_at_every_k=True, case=INVERSE_SQUARE),
    "dudani": Rule(_dudani, case=DUDANI),
    "softmax": Rule(_softmax, same_at_every_k=True, case=SOFTMAX),
    "threshold": Rule(_equal, same_at_every_k=True, targets=("classes",), case=THRESHOLD),
    "triangular": Rule(lambda places: 1 - places.relative, sees_next=True),
    "epanechnikov": Rule(lambda places: places.parabola, sees_next=True),
    "biweight": Rule(lambda places: places.parabola**2, sees_next=True),
    "triweight": Rule(lambda places: places.parabola**2 * places.parabola, sees_next=True),
    "cos": Rule(lambda places: np.cos(places.relative * (np.pi / 2)), sees_next=True),
    "gaussian": Rule(_gaussian, sees_next=True),
    "rank": Rule(lambda places: np.arange(places.k, 0.0, -1)),
    "optimal": Rule(_optimal, needs_columns=True),
    "median": Rule(_equal, same_at_every_k=True, targets=("numbers",), average="median"),
}


def rule_named(name: str) -> Rule:
    """Return an entry of `RULES`, or a rule that calls the user's function if the name carries one."""
    return Rule(partial(_user_weights, name)) if isinstance(name, CustomRule) else RULES[name]


def needs_next_neighbour(rules: Iterable[str]) -> bool:
    """Return whether the search must go one deeper than the largest k."""
    return any(rule_named(name).sees_next for name in rules)


def place_weights(rule: Rule, places: Places) -> Array:
    """Return a rule's weights as kernels take them: (m, k), or (1, k) if all queries have the same."""
    return np.require(rule.weights(places), np.float64, ["C", "W"]).reshape(-1, places.k)


def voter_weights(rule: str, k: int, voters: Voters, settings: Voting) -> tuple[Array, Array]:
    """Return each listed neighbour's fraction of the weight at k, (m, depth); and that of each row in the edge, (m,).

    Class weights are left out. Tied rows share the weights of their places, or under `ties=all` each gets the mean.
    """
    (m, depth), tally = voters.label.shape, voters.tally(settings.ties)
    weights = np.broadcast_to(place_weights(rule_named(rule), Places(voters, k, settings)), (m, k))
    # The lists are laid end to end, and each tie's size is written at its first place.
    sizes = np.zeros(m * depth, np.int64)
    sizes[np.repeat(np.arange(m) * depth, np.diff(tally.first)) + tally.place] = tally.size
    starts = np.flatnonzero(sizes)
    size, listed, query = sizes[starts], np.diff(starts, append=m * depth), starts // depth
    per_row = np.add.reduceat(np.pad(weights, ((0, 0), (0, depth - k))).ravel(), starts)
    per_row /= np.minimum(size, k - starts % depth).clip(1) if settings.ties == "all" else size
    per_row /= np.bincount(query, per_row * size)[query]
    fractions = np.repeat(per_row, listed).reshape(m, depth)
    return fractions, fractions[:, -1] * (settings.ties != "order")


def _user_weights(rule: CustomRule, places: Places) -> Array:
    """Call a user's function, check its weights, and scale each query's largest to 1.

    Infinite weights silence the finite ones, as under `inverse`. If all of a query's are 0, they count alike.
    """
    with np.errstate(divide="ignore"):
        returned = rule.function(places.distance.copy())
    weights = np.asarray(returned)
    if weights.shape != places.distance.shape or weights.dtype.kind not in "biuf":
        raise EverykError(
            f"The rule {str(rule)!r} got distances of shape {places.distance.shape}, and returned {weights.dtype} of "
            f"shape {weights.shape}. It must return a number for each distance."
        )
    weights = weights.astype(np.float64, copy=False)
    if not (valid := weights >= 0).all():
        raise EverykError(
            f"The rule {str(rule)!r} gave the weight {weights[~valid][0]:g} at the distance "
            f"{places.distance[~valid][0]:g}, with k={places.k}. Weights must be 0 or more."
        )
    top = weights.max(axis=1, keepdims=True)
    return np.asarray(np.divide(weights, top, out=(weights == top).astype(float), where=(top > 0) & (top < np.inf)))
