"""Scores with their uncertainty: 95% intervals, paired differences, and the bias from picking the best."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyk.arrays import Array

Z = 1.959963984540054
EQUAL = 12
"""Scores that agree to this many decimals are equal."""
FOLDS, SPLITS = 10, 20
_LINEAR = ("estimate", "parts", "noise", "rounds")


@dataclass(frozen=True)
class Intervals:
    """Candidates' scores, with what their intervals are made from. Each array's last axis runs over the candidates."""

    estimate: Array
    parts: Array
    """(parts, candidates) the summed influence of each independent part of the examples."""
    noise: Array
    """Its squares sum to the variance in `parts` that comes from having few repeats, which `rounds` also holds."""
    rounds: Array
    """Each repeat's departure from `estimate`, scaled so that the squares sum to the variance of the repeats' mean."""
    slack: Array
    """Further variance of a score, which paired candidates share."""
    weights: Array
    """Each part's share of the examples."""
    freedom: float
    """The degrees of freedom of `parts`."""
    rows: float
    """The sample size for the interval of a score that shows no variance, such as 100%."""

    @classmethod
    def of(cls, scores: Array, halves: Array, slack: Array, weights: Array, freedom: float, rows: float) -> "Intervals":
        """From each repeat's scores, and the parts' influences summed over the even and over the odd repeats."""
        repeats, mean = len(scores), scores.mean(axis=0)
        noise = rounds = scores[:0]
        if odd := repeats // 2:
            noise = (halves[0] / (repeats - odd) - halves[1] / odd) * (odd * (repeats - odd)) ** 0.5 / repeats
            rounds = (scores - mean) / (repeats * (repeats - 1)) ** 0.5
        return cls(mean, halves.sum(axis=0) / repeats, noise, rounds, slack, weights, freedom, rows)

    def __getitem__(self, at: Any) -> "Intervals":
        return replace(self, **{name: getattr(self, name)[..., at] for name in (*_LINEAR, "slack")})

    def __sub__(self, other: "Intervals") -> "Intervals":
        """Paired differences within one run. `other` may hold one candidate."""
        return replace(self, **{name: getattr(self, name) - getattr(other, name) for name in _LINEAR})

    def against(self, other: "Intervals") -> "Intervals":
        """Paired differences from another run on the same examples, whose repeats are its own."""
        return replace(
            self,
            estimate=self.estimate - other.estimate,
            parts=self.parts - other.parts,
            noise=np.vstack([self.noise, other.noise]),
            rounds=np.vstack([self.rounds, other.rounds]),
            freedom=min(self.freedom, other.freedom),
        )

    @property
    def best(self) -> int:
        """The position of the candidate with the top score; of equals, the first."""
        return int(self.estimate.round(EQUAL).argmax())

    def span(self) -> tuple[Array, Array]:
        """The interval of a difference."""
        variance, quantile = self._spread()
        margin = quantile * np.sqrt(variance)
        return self.estimate - margin, self.estimate + margin

    def interval(self, centre: Array | None = None) -> tuple[Array, Array]:
        """The interval of a score: Wilson's, for as many examples as would give its variance."""
        variance, quantile = self._spread()
        binomial = self.estimate * (1 - self.estimate)
        shown = (variance > 1e-20) & (binomial > 1e-12)
        rows = np.where(shown, binomial / (variance.clip(1e-20) + self.slack), self.rows)
        p, shift = (self.estimate if centre is None else centre).clip(0, 1), quantile**2 / rows
        margin = np.sqrt(shift * p * (1 - p) + shift**2 / 4)
        low, high = ((p + shift / 2 + side * margin) / (1 + shift) for side in (-1, 1))
        return low.clip(0, p), high.clip(p, 1)

    def as_good_as_best(self) -> Array:
        """Whether a paired test fails to tell each candidate from the best."""
        return np.asarray((self - self[[self.best]]).span()[1].round(EQUAL) >= 0)

    def honest(self) -> float:
        """The score of picking the best on nine tenths of the examples and judging it on the rest."""
        used = np.flatnonzero(self.weights)
        parts, weights, folds = self.parts[used], self.weights[used], min(FOLDS, len(used))
        if folds < 2:
            return float(self.estimate[self.best])
        rng, total = np.random.default_rng(0), 0.0
        for _ in range(SPLITS):
            member = (rng.permutation(len(used)) % folds == np.arange(folds)[:, None]).astype(float)
            held_out, share = member @ parts, member @ weights
            picked = (self.estimate - held_out / (1 - share[:, None])).round(EQUAL).argmax(axis=1)
            total += (share * self.estimate[picked] + held_out[np.arange(folds), picked]).sum()
        return float(np.clip(total / SPLITS, 0, self.estimate[self.best]))

    def _spread(self) -> tuple[Array, Array]:
        """The variance, and Student's quantile at Satterthwaite's degrees of freedom."""
        parts, noise, between = ((each**2).sum(axis=0) for each in (self.parts, self.noise, self.rounds))
        within = (parts - noise).clip(0) * (1 + 1 / self.freedom)
        if np.isinf(self.freedom) and not len(self.rounds):
            return within, np.array(Z)
        from scipy.special import stdtrit

        share = between / (within + between).clip(1e-300)
        doubt = (1 - share) ** 2 / self.freedom + share**2 / max(1, len(self.rounds) - 1)
        return within + between, stdtrit(1 / doubt.clip(1e-9), 0.975)
