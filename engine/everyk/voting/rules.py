"""Voting rules. A rule is a name in `options/choices.py`, and its case in `weight_of`."""

import math

from everyk.options.choices import RULES
from everyk.simd.compiling import inlined

MAJORITY, INVERSE, INVERSE_SQUARE, DUDANI, SOFTMAX, THRESHOLD = range(len(RULES))


@inlined
def weight_of(rule: int, far: float, nearest: float, temperature: float) -> float:
    """The weight of a neighbour at the distance `far`, over that of the nearest, so that it cannot overflow.

    Under `dudani` it is the weight while that neighbour is the farthest; the vote raises it as k grows.
    """
    if far == nearest or rule == MAJORITY or rule == THRESHOLD:  # noqa: SIM109
        return 1.0
    if rule == SOFTMAX:
        return math.exp((nearest - far) / temperature)
    ratio = 0.0 if rule == DUDANI else nearest / far
    return ratio * ratio if rule == INVERSE_SQUARE else ratio


@inlined
def is_silenced(rule: int, far: float, nearest: float) -> bool:
    """Whether a neighbour has no say at all, not even in breaking a tied vote."""
    return nearest == 0 and far > 0 and (rule == INVERSE or rule == INVERSE_SQUARE)  # noqa: SIM109
