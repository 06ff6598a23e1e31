"""Weights of columns under which near rows predict each other: a diagonal neighbourhood components analysis."""

import numpy as np

from everyk.arrays import Array

RATE = 0.1
"""About the most that a weight's logarithm moves in a step."""
FLOOR = 0.05
"""Added to the share of a row's own class, so that a wrong label cannot pull without limit."""


def descended(steps: Array, own: Array, theirs: Array, start: Array, rounds: tuple[int, ...]) -> list[Array]:
    """(d,) weights after each of so many rounds of Adam on their logarithms. Stopping early keeps them near `start`.

    `steps` (m, k, d) are the scaled differences between m rows and k neighbours of each. `own` (m,) and `theirs`
    (m, k) are the targets: classes as integers, or numbers as floats. A neighbour counts by exp(-manhattan distance).
    """
    m, k, d = steps.shape
    flat = steps.reshape(m * k, d)
    spread = float((flat @ start.astype(np.float32)).reshape(m, k).std(axis=1).mean())
    if not spread > 1e-20:
        return [start] * len(rounds)
    is_number = own.dtype.kind == "f"
    gain = ((theirs - own[:, None]) / (own.std() or 1) if is_number else theirs == own[:, None]).astype(np.float32)
    weights, mean, square, kept = start / spread, np.zeros(d), np.zeros(d), []
    for done in range(1, rounds[-1] + 1):
        apart = (flat @ weights.astype(np.float32)).reshape(m, k)
        share = np.exp((apart.min(axis=1, keepdims=True) - apart).clip(-30))
        share /= share.sum(axis=1, keepdims=True)
        expected = (share * gain).sum(axis=1, keepdims=True)
        slope = 2 * expected if is_number else -1 / (expected + FLOOR)
        gradient = -((slope * share * (gain - expected)).ravel() @ flat) * weights / m
        mean, square = 0.8 * mean + 0.2 * gradient, 0.9 * square + 0.1 * gradient**2
        size = np.sqrt(square / (1 - 0.9**done))
        # A column with a faint gradient moves less than one with a strong gradient, as noise should.
        weights = weights * np.exp(-RATE * mean / (1 - 0.8**done) / ((size + size.mean()) / 2 + 1e-30))
        kept += [weights] * (done in rounds)
    return kept
