"""One pass over an input before any search: its checksum, extent, repeated rows and unusable values."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from everyk.arrays import Array, SparseRows, pieces
from everyk.data import Examples
from everyk.data.examples import NumberedColumns, as_dense
from everyk.data.labels import fixed_width_bytes
from everyk.data.matrices import blank_rows
from everyk.data.table import quote_few
from everyk.errors import EverykError
from everyk.metrics.moments import Extent
from everyk.metrics.sparse_fitting import SparseExtent
from everyk.search.duplicates import first_copies, row_hashes

SAMPLE = 2000
LARGEST = 1e150
"""Squares of larger values overflow."""


@dataclass(frozen=True)
class Profile:
    checksum: Future[bytes]
    """SHA-256 cannot be split, so for rows in memory it goes on in a thread of its own while the search runs."""
    extent: Extent
    first_copy: Array
    """For each row, the position of the first row with the same features."""
    sample: Array
    """Positions, rising."""
    sampled: Array
    """Their features."""
    empty: int
    """How many rows are all zeros."""
    blank: Array
    """The numbers of the rows that are NaN throughout."""

    @classmethod
    def of(cls, examples: Examples, refuses_empty: bool, distances: bool = False) -> "Profile":
        """In a matrix of `distances`, equal rows need not have equal columns, and only some columns are sampled."""
        n, columns = len(examples), examples.columns
        sample, shown = sample_of(n), sample_of(len(columns.names)) if distances else slice(None)
        checksum, hashes = begun_checksum(examples), np.empty(n, np.uint64)
        sampled: list[Array] = []
        blank: list[Array] = []

        zero = row_hashes(np.zeros((1, len(columns.names)), np.promote_types(examples.values.dtype, np.float32)))

        def read() -> Iterator[Array]:
            start, behind = 0, None
            for piece in pieces(examples.values):
                if behind and not (
                    isinstance(examples.values, np.ndarray) and np.may_share_memory(piece, examples.values)
                ):
                    behind.result()  # Pieces that were read or converted must not pile up.
                stop, behind = start + len(piece), hashing.submit(checksum.update, piece.data)
                hashes[start:stop] = row_hashes(piece)
                sampled.append(piece[sample[(start <= sample) & (sample < stop)] - start][:, shown])
                blank.append(examples.row[start + blank_rows(piece)])
                yield piece
                start = stop

        hashing = ThreadPoolExecutor(1, "everyk-hash")
        try:
            extent = Extent.of(read(), len(columns.names))
            _refuse_unbounded(examples, extent)
            if len(empty := examples.row[hashes == zero]) and refuses_empty:
                raise EverykError(of_empty_rows(examples, empty))
            first_copy = np.arange(n) if distances else first_copies(hashes)
            digest = hashing.submit(finished_checksum, checksum, examples)
            return cls(digest, extent, first_copy, sample, np.concatenate(sampled), len(empty), np.concatenate(blank))
        finally:
            hashing.shutdown(wait=False)

    def of_rows(self, kept: Array) -> "Profile":
        """With the copies and the sample among the rows at these rising positions."""
        _, first, copies = np.unique(self.first_copy[kept], return_index=True, return_inverse=True)
        chosen = np.flatnonzero(np.isin(self.sample, kept))
        sample = np.searchsorted(kept, self.sample[chosen])
        return replace(self, first_copy=first[copies], sample=sample, sampled=self.sampled[chosen])

    @property
    def gaps(self) -> bool:
        return bool((self.extent.present < len(self.first_copy)).any())


def begun_checksum(examples: Examples) -> Any:
    """A SHA-256 that waits for the bytes of the features."""
    columns, classes = examples.columns, examples.class_names
    if classes.dtype == np.uint64 and classes[0] < 2**63 <= classes[-1]:  # Stores of 1.0.0 hashed these as text.
        classes = classes.astype(str)
    described = [list(columns.names), columns.nominal, str(examples.values.dtype), classes.tolist()]
    return hashlib.sha256(json.dumps(described).encode())


def finished_checksum(checksum: Any, examples: Examples) -> bytes:
    for vector in (examples.row, examples.label, examples.group, examples.id):
        for part in [b"-"] if vector is None else fixed_width_bytes(vector):
            checksum.update(part)
    for role, codes in ((b"time", examples.time), (b"fold", examples.fold)):
        checksum.update(b"" if codes is None else role + codes.tobytes())
    return bytes(checksum.digest())


def sample_of(count: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False))


def of_empty_rows(examples: Examples, empty: Array) -> str:
    first = f"Row {empty[0]} of {examples.name} is a zero vector, which has no cosine"
    others = f"; {len(empty):,} of its {len(examples):,} rows are: {quote_few(empty.tolist())}" * (len(empty) > 1)
    return (
        f"{first}{others}. Give --empty-rows keep, which puts such a row 1 away from every other, "
        "or remove them, or use another metric."
    )


def _refuse_unbounded(examples: Examples, extent: Extent) -> None:
    for column in np.flatnonzero(np.maximum(-extent.least, extent.greatest) > LARGEST)[:1]:
        values = np.concatenate([piece[:, column].astype(float) for piece in pieces(examples.values)])
        at = int(np.argmax(np.abs(values) > LARGEST))
        raise EverykError(of_unbounded(examples, at, column, values[at]))


def of_unbounded(examples: Examples, at: int, column: int, value: float) -> str:
    what = "infinite" if np.isinf(value) else f"{value:g}, past the limit of {LARGEST:g}"
    return (
        f"In {examples.name}, column {examples.columns.names[column]!r}, row {examples.row[at]} is {what}. "
        "Correct it or leave it empty, or leave the column out with --drop."
    )


# JOINED The profile of sparse rows. Nothing in it takes room for a column without entries.


HASHED_CELLS = 1 << 22
"""So few are hashed written out, and get the checksum of the same rows in an array."""


def sparse_profile(examples: Examples, refuses_empty: bool) -> Profile:
    """Its `extent` is a `SparseExtent`, and `sampled` are `SparseRows`."""
    rows = examples.values
    assert isinstance(rows, SparseRows)
    check_sparse_values(examples, refuses_empty)
    checksum: Future[bytes] = Future()
    is_small = len(rows) * rows.width <= HASHED_CELLS
    checksum.set_result(_written_checksum(examples) if is_small else _checksum(examples, rows))
    first_copy = first_copies(np.concatenate([row_hashes(piece) for piece in pieces(rows)]))
    extent, sample = SparseExtent.over(partial(pieces, rows)), sample_of(len(rows))
    empty, blank = int((rows.lengths == 0).sum()), examples.row[blank_rows(rows)]
    return Profile(checksum, extent, first_copy, sample, rows[sample], empty, blank)


def check_sparse_values(examples: Examples, refuses_empty: bool) -> None:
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
    for piece in pieces(as_dense(examples).values):
        checksum.update(piece.data)
    return finished_checksum(checksum, examples)


def _checksum(examples: Examples, rows: SparseRows) -> bytes:
    columns = examples.columns
    names = repr(columns.numeric.numbers) if isinstance(columns.numeric, NumberedColumns) else columns.numeric
    described = ["sparse", names, columns.nominal, columns.omitted, str(rows.dtype), examples.class_names.tolist()]
    checksum = hashlib.sha256(json.dumps(described).encode())
    for array in (rows.start, rows.column, rows.value):
        checksum.update(array.data)
    return finished_checksum(checksum, examples)
