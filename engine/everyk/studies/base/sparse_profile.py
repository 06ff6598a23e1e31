"""The profile of sparse rows. Nothing in it takes room for a column without entries."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from everyk.arrays import Array, SparseRows, pieces, position_in, written_columns
from everyk.data import Examples
from everyk.data.blanks import blank_rows
from everyk.data.cautions import SAMPLE_COLUMNS
from everyk.data.examples import Numbered
from everyk.data.sparse import written_out
from everyk.errors import EverykError
from everyk.metrics.moments import Extent
from everyk.metrics.sparse_fitting import SparseExtent
from everyk.search.duplicates import first_copies, row_hashes
from everyk.studies.base.profile import (
    LARGEST,
    Profile,
    begun_checksum,
    finished_checksum,
    of_empty_rows,
    of_unbounded,
    sample_of,
)

HASHED_CELLS = 1 << 22
"""So few are hashed written out, and get the checksum of the same rows in an array."""


def sparse_profile(examples: Examples, refuses_empty: bool) -> Profile:
    """Its `extent` is a `SparseExtent`, and `sampled` are `SparseRows`."""
    rows = examples.values
    assert isinstance(rows, SparseRows)
    refuse_unusable(examples, refuses_empty)
    checksum: Future[bytes] = Future()
    is_small = len(rows) * rows.width <= HASHED_CELLS
    checksum.set_result(_written_checksum(examples) if is_small else _checksum(examples, rows))
    first_copy = first_copies(np.concatenate([row_hashes(piece) for piece in pieces(rows)]))
    extent, sample = SparseExtent.over(partial(pieces, rows)), sample_of(len(rows))
    empty, blank = int((rows.lengths == 0).sum()), examples.row[blank_rows(rows)]
    return Profile(checksum, extent, first_copy, sample, rows[sample], empty, blank)


def refuse_unusable(examples: Examples, refuses_empty: bool) -> None:
    rows: Any = examples.values
    if len(unbounded := np.flatnonzero(np.abs(rows.value) > np.float64(LARGEST))):
        at = unbounded[rows.column[unbounded].argmin()]
        raise EverykError(of_unbounded(examples, rows.row[at], rows.column[at], float(rows.value[at])))
    if refuses_empty and len(empty := examples.row[rows.lengths == 0]):
        raise EverykError(of_empty_rows(examples, empty))


def written_hash(train: Examples, test: Examples | None) -> str:
    """The `input_hash` of the same rows in arrays."""
    return hashlib.sha256(b"".join(_written_checksum(each) for each in (train, test) if each)).hexdigest()


def _written_checksum(examples: Examples) -> bytes:
    checksum = begun_checksum(examples)
    for piece in pieces(written_out(examples).values):
        checksum.update(piece.data)
    return finished_checksum(checksum, examples)


def _checksum(examples: Examples, rows: SparseRows) -> bytes:
    columns = examples.columns
    names = repr(columns.numeric.numbers) if isinstance(columns.numeric, Numbered) else columns.numeric
    described = ["sparse", names, columns.nominal, columns.omitted, str(rows.dtype), examples.class_names.tolist()]
    checksum = hashlib.sha256(json.dumps(described).encode())
    for array in (rows.start, rows.column, rows.value):
        checksum.update(array.data)
    return finished_checksum(checksum, examples)


def in_common_columns(profiles: Sequence[Profile]) -> tuple[Array, list[Profile]]:
    """The rising columns that have the most entries, and the profiles in those, written out.

    A column that is nearly all zeros has no bulk to flatten, no shift and no lack of values to warn of.
    """
    extents: list[Any] = [profile.extent for profile in profiles]
    common = []
    for profile, extent in zip(profiles, extents, strict=True):
        fullest = np.argsort(extent.zeros, kind="stable")[:SAMPLE_COLUMNS]
        common.append(extent.columns[fullest[extent.zeros[fullest] < 0.98 * len(profile.first_copy)]])
    columns = np.unique(np.concatenate(common))
    narrowed = []
    for profile, extent in zip(profiles, extents, strict=True):
        at, n = position_in(extent.columns, columns), len(profile.first_copy)
        own = Extent(
            np.append(extent.least, 0)[at], np.append(extent.greatest, 0)[at], np.append(extent.present, n)[at]
        )
        narrowed.append(replace(profile, extent=own, sampled=written_columns(profile.sampled, columns)))
    return columns, narrowed
