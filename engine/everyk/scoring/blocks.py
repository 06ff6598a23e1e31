"""What a score takes, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple

from everyk.arrays import Array


class Block(NamedTuple):
    at: Array
    """The examples' positions."""
    truth: Array
    """Their labels, or in regression their targets."""
    values: Array
    """(m, candidates) values of the score's variable, such as `predicted`, `support` or `estimate`."""


Scoring = tuple[Array, Callable[[Block], Array]]
"""Each candidate's score, and the function that gives a block's influences."""
