"""A hash of the training features, by which `predict` knows whether an earlier run was of the same ones.

Unlike `input_hash`, it ignores the roles, the test set, the names and order of the columns, and the type of float.
"""

import numpy as np
import pandas as pd

from everyk.arrays import SparseRows
from everyk.data.examples import Columns
from everyk.studies.base.profile import Profile

HASHED_VALUES = 1 << 17
"""Of the profile's sample, about so many values are hashed. They tell any change that could move k."""


def features_hash(columns: Columns, profile: Profile) -> str:
    """Return the hash. Zeros add nothing to it, so it is the same for sparse and dense rows."""
    numeric, sample = len(columns.numeric), profile.sampled
    sample = sample[:: 1 + len(sample) // max(32, HASHED_VALUES // sample.shape[1])]
    if isinstance(sample, SparseRows) and columns.nominal:  # Sparse codes count from the category that is left out.
        sample = sample.dense().astype(np.float64)
        sample[:, numeric:] += columns.omitted or 0
    if not isinstance(sample, SparseRows):
        sample = sample.astype(np.float64)
        for codes, categories in zip(sample.T[numeric:], columns.nominal.values(), strict=False):
            by_name = np.append(pd.util.hash_array(np.array(categories, object)) >> 41, np.nan)
            codes[:] = by_name[np.nan_to_num(codes, nan=-1).astype(int)]
    entries = sample if isinstance(sample, SparseRows) else SparseRows.of(sample, np.float64)
    with np.errstate(over="ignore"):
        bits = np.nan_to_num(entries.value.astype(np.float32), nan=np.inf).view(np.uint32)
    return f"{int(pd.util.hash_array(entries.row.astype(np.uint64) << 32 | bits).sum()):016x}"
