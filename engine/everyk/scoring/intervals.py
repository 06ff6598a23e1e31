"""Scores with their uncertainty: 95% intervals, paired differences, and the bias from picking the best.

All of it follows from the examples' influences on a score (see `scores.py`), summed over independent parts of the
examples, from how the score varies between repeats, and from how the examples depend on each other (`dependence.py`).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array

from everyk.arrays import Array

Z = 1.959963984540054
"""The normal distribution's quantile at 0.975."""
EQUAL_DECIMALS = 12
"""Scores that agree to this many decimals, in their `unit`, are equal."""
FOLDS, SPLITS = 10, 20
"""`honest` cross-validates the choice of the best candidate in so many folds, so many times."""
_LINEAR = ("estimate", "parts", "noise", "rounds")
"""The fields whose differences are those of a paired difference."""


class Scale(NamedTuple):
    """The values that a score can take."""

    sign: int
    """1 if more is better, -1 if less is."""
    perfect: float
    """The best value that the score can take."""
    is_fraction: bool = False
    """Whether it lies between 0 and 1, and is shown in percent. Otherwise it can be arbitrarily bad."""


FRACTION, ERROR, EXPLAINED = Scale(1, 1.0, is_fraction=True), Scale(-1, 0.0), Scale(1, 1.0)


@dataclass(frozen=True)
class Intervals:
    """Candidates' scores, with what their intervals are made from. Each array's last axis runs over the candidates."""

    estimate: Array
    """(candidates,) the scores, averaged over the repeats."""
    parts: Array
    """(parts, candidates) the summed influence of each independent part of the examples."""
    noise: Array
    """Its squares sum to the variance in `parts` that comes from having few repeats, which `rounds` also holds."""
    rounds: Array
    """Each repeat's departure from `estimate`, scaled so that the squares sum to the variance of the repeats' mean."""
    extra_variance: Array
    """Further variance of a score. What comes from training cancels in differences, unlike the rest."""
    weights: Array
    """Each part's fraction of the examples."""
    freedom: float
    """The degrees of freedom of `parts`."""
    sample_size: float
    """The sample size for the interval of a score that shows no variance, such as 100%."""
    scale: Scale
    unit: float
    """The size of the scores, which for an error depends on the target's units."""
    mutual: float
    """The fraction of the voters that are also voted on by their example. It is 0 for a test set, and by time."""
    from_voters: Array
    """(candidates,) the fraction of the variance that comes from who votes. In a difference, all of it is taken to."""

    @classmethod
    def from_repeats(cls, scores: Array, halves: Array, scale: Scale, **fields: Any) -> "Intervals":
        """Combine each repeat's scores, and the parts' influences summed over the even and over the odd repeats."""
        repeats, mean = len(scores), scores.mean(axis=0)
        noise = rounds = scores[:0]
        if odd := repeats // 2:
            noise = (halves[0] / (repeats - odd) - halves[1] / odd) * (odd * (repeats - odd)) ** 0.5 / repeats
            rounds = (scores - mean) / (repeats * (repeats - 1)) ** 0.5
        unit = 1.0 if scale.is_fraction else float(np.abs(mean).max()) or 1.0
        return cls(mean, halves.sum(axis=0) / repeats, noise, rounds, scale=scale, unit=unit, **fields)

    def __getitem__(self, at: Any) -> "Intervals":
        """Select the candidates at some positions."""
        names = (*_LINEAR, "extra_variance", "from_voters")
        return replace(self, **{name: getattr(self, name)[..., at] for name in names})

    def __sub__(self, other: "Intervals") -> "Intervals":
        """Return paired differences within one run. `other` may hold one candidate."""
        return replace(self, **{name: getattr(self, name) - getattr(other, name) for name in _LINEAR})

    def against(self, other: "Intervals") -> "Intervals":
        """Return paired differences from another run on the same examples, whose repeats are its own."""
        return replace(
            self,
            estimate=self.estimate - other.estimate,
            parts=self.parts - other.parts,
            noise=np.vstack([self.noise, other.noise]),
            rounds=np.vstack([self.rounds, other.rounds]),
            freedom=min(self.freedom, other.freedom),
        )

    def merit(self, scores: Array) -> Array:
        """Rescale scores or their differences, so that more is better and rounding errors decide nothing."""
        return np.asarray((scores * self.scale.sign / self.unit).round(EQUAL_DECIMALS))

    @property
    def best(self) -> int:
        """The position of the candidate with the best score; of equals, the first."""
        return int(self.merit(self.estimate).argmax())

    def span(self) -> tuple[Array, Array]:
        """Return the ends of the 95% interval of each difference."""
        variance, quantile = self._variance_and_quantile(1 + self.mutual)
        if self.scale.is_fraction and not len(self.rounds):
            variance = variance + (variance > 0) * self.extra_variance
        margin = quantile * np.sqrt(variance)
        return self.estimate - margin, self.estimate + margin

    def interval(self, centre: Array | None = None) -> tuple[Array, Array]:
        """Return the ends of the 95% interval of each score, or of one at `centre` that is as uncertain."""
        centre = self.estimate if centre is None else centre
        return self._wilson(centre) if self.scale.is_fraction else self._logarithmic(centre)

    def _logarithmic(self, centre: Array) -> tuple[Array, Array]:
        """Return Student's interval on the logarithm of the distance from a perfect score.

        Where a few large errors make up the variance, it is itself uncertain, so it has few degrees of freedom. And a
        sample that misses such errors seems both good and certain, so the worse end gets Edgeworth's term for skewness.
        """
        from scipy.special import stdtrit

        shortfall = np.abs(self.estimate - self.scale.perfect)
        shortfall = np.where(shortfall, shortfall, 1)
        relative = -self.scale.sign * self.parts / shortfall
        variance = (relative**2).sum(axis=0)
        standard = relative / np.sqrt(variance.clip(1e-300))
        skewness, doubt = (standard**3).sum(axis=0), (standard**4).sum(axis=0) - 1 / np.count_nonzero(self.weights)
        quantile = stdtrit(np.minimum(self.freedom, 2 / doubt.clip(1e-9)), 0.975)
        variance = variance * (1 + 1 / self.freedom) * (1 + self.mutual * self.from_voters)
        error = np.sqrt(variance + self.extra_variance / shortfall**2)
        reaches = -quantile, quantile + skewness.clip(0) * (2 * Z**2 + 1) / 6
        ends = [self.scale.perfect + (centre - self.scale.perfect) * np.exp(reach * error) for reach in reaches]
        return np.minimum(*ends), np.maximum(*ends)

    def _wilson(self, centre: Array) -> tuple[Array, Array]:
        """Return Wilson's interval, for as many examples as would give the score's variance."""
        variance, quantile = self._variance_and_quantile(1 + self.mutual * self.from_voters)
        binomial = self.estimate * (1 - self.estimate)
        has_variance = (variance > 1e-20) & (binomial > 1e-12)
        rows = np.where(has_variance, binomial / (variance.clip(1e-20) + self.extra_variance), self.sample_size)
        p, shift = centre.clip(0, 1), quantile**2 / rows
        margin = np.sqrt(shift * p * (1 - p) + shift**2 / 4)
        low, high = ((p + shift / 2 + side * margin) / (1 + shift) for side in (-1, 1))
        return low.clip(0, p), high.clip(p, 1)

    def expected_interval(self) -> tuple[float, float, float]:
        """Return `honest`, and the ends of an interval that covers those of `honest` and of the best score."""
        best, honest = self[[self.best]], self.honest()
        ends = np.concatenate([*best.interval(np.array([honest])), *best.interval()])
        return honest, float(ends.min()), float(ends.max())

    def as_good_as_best(self) -> Array:
        """Say whether a paired test fails to tell each candidate from the best."""
        return np.asarray(self.merit(np.array((self - self[[self.best]]).span())).max(axis=0) >= 0)

    def honest(self) -> float:
        """Return the score to expect: pick the best on nine tenths of the examples, and judge it on the rest."""
        used = np.flatnonzero(self.weights)
        parts, weights, folds = self.parts[used], self.weights[used], min(FOLDS, len(used))
        if folds < 2:
            return float(self.estimate[self.best])
        rng, total = np.random.default_rng(0), 0.0
        for _ in range(SPLITS):
            # A dense product would wake BLAS's threads, which on a busy machine takes far longer than the sums.
            member = csc_array((np.ones(len(used)), rng.permutation(len(used)) % folds, np.arange(len(used) + 1)))
            held_out, fraction = member @ parts, member @ weights
            picked = self.merit(self.estimate - held_out / (1 - fraction[:, None])).argmax(axis=1)
            total += (fraction * self.estimate[picked] + held_out[np.arange(folds), picked]).sum()
        # The median clips the estimate between the worst possible score and the best candidate's.
        worst = 0 if self.scale.is_fraction else -self.scale.sign * np.inf
        return float(np.median([worst, total / SPLITS, self.estimate[self.best]]))

    def _variance_and_quantile(self, dependence: Array | float) -> tuple[Array, Array]:
        """Return the variance, and Student's quantile at Satterthwaite's degrees of freedom."""
        parts, noise, between = ((each**2).sum(axis=0) for each in (self.parts, self.noise, self.rounds))
        within = (parts - noise).clip(0) * (1 + 1 / self.freedom) * dependence
        if np.isinf(self.freedom) and not len(self.rounds):
            return within, np.array(Z)
        from scipy.special import stdtrit

        fraction = between / (within + between).clip(1e-300)
        doubt = (1 - fraction) ** 2 / self.freedom + fraction**2 / max(1, len(self.rounds) - 1)
        return within + between, stdtrit(1 / doubt.clip(1e-9), 0.975)
