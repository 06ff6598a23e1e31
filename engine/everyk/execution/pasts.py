"""An example's past: the training rows that are strictly earlier, and not of its group."""

import numpy as np

from everyk.arrays import Array
from everyk.data import Examples
from everyk.voting.pasts import Pasts


def goes_by_time(train: Examples, test: Examples | None) -> bool:
    """Whether time keeps some training row from voting for some example."""
    if train.time is None or test is None:
        return train.time is not None
    return test.time is not None and bool(test.time.min() <= train.time.max())


def past_sizes(train: Examples, evaluated: Examples) -> Array:
    """The rows in each example's past."""
    assert train.time is not None
    assert evaluated.time is not None
    pasts = Pasts.of(np.zeros(len(train), np.int32), train.time, train.group, 1)
    return pasts.count(np.zeros(len(evaluated), np.int32), evaluated.time, evaluated.group)
