"""One pass over an input before any search: its checksum, extent, duplicates, a sample, and unusable values.

A store keeps the checksum, by which a later run knows that it has the same data.
"""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows, frozen, in_memory, pieces, suits_kernels
from everyk.data import Examples
from everyk.data.examples import NumberedColumns, as_dense
from everyk.data.files import changed_error
from everyk.data.labels import fixed_width_bytes
from everyk.data.matrices import Streamed, blank_rows
from everyk.data.table import quote_few
from everyk.errors import EverykError, option
from everyk.metrics.sparse import SparseExtent
from everyk.metrics.transform import Extent
from everyk.search.duplicates import Survey, first_copies, row_hashes
from everyk.store.legacy import class_names_to_hash

SAMPLE_SIZE = 2000
LARGEST = 1e150
"""The largest value that a feature may have. Squares of larger values overflow."""
MAX_DENSE_HASH_CELLS = 1 << 22
"""Sparse rows with at most this many cells are hashed as dense ones, so they get the checksum of the same array."""
MAX_SHA_CELLS = 1 << 24
"""For more dense values the checksum takes the rows' hashes, since SHA-256 would take longer than a small search."""


@dataclass(frozen=True)
class Profile:
    """What one pass over a set of examples has found."""

    checksum: Future[bytes]
    """It is worked out in a thread of its own, which for rows in memory goes on while the search runs."""
    extent: Extent
    """Each column's range, and how many rows have a value in it."""
    first_copy: Array
    """For each row, the position of the first row with the same features."""
    sample: Array
    """The rising positions of a random sample of the rows."""
    sampled: Array
    """The features of that sample."""
    empty: int
    """How many rows are all zeros."""
    blank: Array
    """The numbers of the rows that are NaN throughout."""
    hashes: Array
    """A hash of each row's features."""

    @classmethod
    def of(cls, examples: Examples, refuses_empty: bool, distances: bool = False) -> "Profile":
        """Profile dense rows. Refuse values that are too large, and with `refuses_empty`, rows of zeros.

        In a matrix of `distances`, equal rows need not have equal columns, so no row counts as a copy. It has a column
        for each row, so its columns are sampled too.
        """
        values, n, d = examples.values, len(examples), len(examples.columns.names)
        sample, sampled_columns = random_sample(n), random_sample(d) if distances else slice(None)
        checksum, hashes = _start_checksum(examples), np.empty(n, np.uint64)
        hash_of_zeros = row_hashes(np.zeros((1, d), np.promote_types(values.dtype, np.float32)))
        extent, sampled, blank = Extent.of([], d), list[Array](), list[Array]()
        hashing, offset, last_update = ThreadPoolExecutor(1, "everyk-hash"), 0, None
        try:
            for piece in _large_pieces(values):
                _, hashes[offset : offset + len(piece)], own = examples.survey or Survey.of(piece)
                extent, chosen = Extent.joined([extent, own]), np.searchsorted(sample, [offset, offset + len(piece)])
                sampled.append(piece[sample[slice(*chosen)] - offset][:, sampled_columns])
                blank.append(examples.row[offset + blank_rows(piece if own.present[0] < len(piece) else piece[:0])])
                if last_update:
                    last_update.result()  # Pieces that were read or converted must not pile up.
                last_update = None if is_condensed(examples) else hashing.submit(checksum.update, piece.data)
                offset += len(piece)
            _check_extent(examples, extent)
            empty = examples.row[hashes == hash_of_zeros]
            if len(empty) and refuses_empty:
                raise _zero_rows_error(examples, empty)
            first_copy = np.arange(n) if distances else first_copies(hashes)
            if is_condensed(examples):
                hashing.submit(checksum.update, hashes.data)
            digest = hashing.submit(_finish_checksum, checksum, examples)
            rows = np.concatenate(sampled)
            return cls(digest, extent, first_copy, sample, rows, len(empty), np.concatenate(blank), hashes)
        finally:
            hashing.shutdown(wait=False)

    def take(self, kept: Array) -> "Profile":
        """Return the profile with its copies and its sample restricted to the rows at some rising positions."""
        _, first, copies = np.unique(self.first_copy[kept], return_index=True, return_inverse=True)
        chosen = np.flatnonzero(np.isin(self.sample, kept))
        sample = np.searchsorted(kept, self.sample[chosen])
        return replace(self, first_copy=first[copies], sample=sample, sampled=self.sampled[chosen])

    @property
    def has_missing(self) -> bool:
        """Whether any value is missing."""
        return bool((self.extent.present < len(self.first_copy)).any())


def _large_pieces(matrix: Matrix) -> Iterable[Array]:
    """Do as `pieces`, but leave an array whole if kernels can take it as it is."""
    return [frozen(matrix[:])] if suits_kernels(matrix) else pieces(matrix)


def as_first_read(matrix: Matrix, name: str) -> Matrix:
    """Return a matrix that gives each row as it first did, or else raises, whatever becomes of its source.

    So the rows that are searched are those that were hashed for the store.
    """
    if in_memory(matrix):
        return matrix
    hashes = np.zeros(matrix.shape[0], np.uint64)

    def read(start: int, stop: int) -> Array:
        rows, known = matrix[start:stop], hashes[start:stop]
        found = np.concatenate([row_hashes(piece) for piece in pieces(rows)])
        if ((known != 0) & (known != found)).any():
            raise changed_error(name)
        known[:] = found
        return rows

    return Streamed(matrix.shape, matrix.dtype, read)


def sparse_profile(examples: Examples, refuses_empty: bool) -> Profile:
    """Profile sparse rows, taking no room for a column without entries.

    The profile's `extent` is a `SparseExtent`, and its `sampled` are `SparseRows`.
    """
    rows = examples.values
    assert isinstance(rows, SparseRows)
    check_sparse_values(examples, refuses_empty)
    checksum: Future[bytes] = Future()
    is_small = len(rows) * rows.width <= MAX_DENSE_HASH_CELLS
    checksum.set_result(_dense_checksum(examples) if is_small else _sparse_checksum(examples, rows))
    hashes = np.concatenate([row_hashes(piece) for piece in pieces(rows)])
    extent, sample = SparseExtent.over(partial(pieces, rows)), random_sample(len(rows))
    empty, blank = int((rows.lengths == 0).sum()), examples.row[blank_rows(rows)]
    return Profile(checksum, extent, first_copies(hashes), sample, rows[sample], empty, blank, hashes)


def random_sample(count: int) -> Array:
    """Return some rising positions, which are always the same for one `count`."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLE_SIZE), replace=False))


def check_sparse_values(examples: Examples, refuses_empty: bool) -> None:
    """Refuse sparse rows with a value that is too large, and with `refuses_empty`, those without entries."""
    rows: Any = examples.values
    if len(too_large := np.flatnonzero(np.abs(rows.value) > np.float64(LARGEST))):
        at = too_large[rows.column[too_large].argmin()]
        raise _too_large_error(examples, rows.row[at], rows.column[at], float(rows.value[at]))
    if refuses_empty and len(empty := examples.row[rows.lengths == 0]):
        raise _zero_rows_error(examples, empty)


def _check_extent(examples: Examples, extent: Extent) -> None:
    if len(columns := np.flatnonzero(np.maximum(-extent.least, extent.greatest) > LARGEST)):
        values = np.concatenate([piece[:, columns[0]].astype(float) for piece in pieces(examples.values)])
        at = int(np.argmax(np.abs(values) > LARGEST))
        raise _too_large_error(examples, at, columns[0], values[at])


def _too_large_error(examples: Examples, at: int, column: int, value: float) -> EverykError:
    what = "infinite" if np.isinf(value) else f"{value:g}, past the limit of {LARGEST:g}"
    return EverykError(
        f"In {examples.name}, column {examples.columns.names[column]!r}, row {examples.row[at]} is {what}. "
        f"Correct it or leave it empty, or leave the column out with {option('drop')}."
    )


def _zero_rows_error(examples: Examples, rows: Array) -> EverykError:
    return empty_rows_error(f"{examples.name} is a zero vector, which has no cosine", rows, len(examples))


def empty_rows_error(fault: str, rows: Array, total: int) -> EverykError:
    """Return the error for `rows` that have no direction. `fault` goes on from "Row 3 of"."""
    others = f"; {len(rows):,} of its {total:,} rows are: {quote_few(rows.tolist())}" if len(rows) > 1 else ""
    return EverykError(
        f"Row {rows[0]} of {fault}{others}. Give {option('empty_rows', 'keep', bare=True)}, which puts such a row "
        "1 away from every other, or remove them, or use another metric."
    )


def is_condensed(examples: Examples) -> bool:
    """Tell whether the checksum of these rows is made of their hashes, and so is not the one that 1.1.0 gave them."""
    return not isinstance(examples.values, SparseRows) and len(examples) * examples.values.shape[1] > MAX_SHA_CELLS


def _start_checksum(examples: Examples) -> Any:
    """Return a SHA-256 of the columns and classes, to which the caller adds the bytes of the features."""
    columns, classes = examples.columns, class_names_to_hash(examples.class_names)
    described = [list(columns.names), columns.nominal, str(examples.values.dtype), classes]
    return hashlib.sha256(json.dumps(described).encode())


def _finish_checksum(checksum: Any, examples: Examples) -> bytes:
    """Add the rows' numbers, labels and roles, and return the digest. Stores keep it, so the order cannot change.

    `group` and `id` have fixed places. Every other role follows under its name, and adds nothing if it is absent.
    """
    for vector in (examples.row, examples.label, examples.group, examples.id):
        for part in [b"-"] if vector is None else fixed_width_bytes(vector):
            checksum.update(part)
    for role in sorted(examples.roles.keys() - {"group", "id"}, reverse=True):  # So `time` comes before `fold`.
        checksum.update(role.encode())
        for part in fixed_width_bytes(examples.roles[role]):
            checksum.update(part)
    return bytes(checksum.digest())


def _sparse_checksum(examples: Examples, rows: SparseRows) -> bytes:
    columns = examples.columns
    names = repr(columns.numeric.numbers) if isinstance(columns.numeric, NumberedColumns) else columns.numeric
    described = ["sparse", names, columns.nominal, columns.omitted, str(rows.dtype), examples.class_names.tolist()]
    checksum = hashlib.sha256(json.dumps(described).encode())
    for array in (rows.start, rows.column, rows.value):
        checksum.update(array.data)
    return _finish_checksum(checksum, examples)


def _dense_checksum(examples: Examples) -> bytes:
    checksum = _start_checksum(examples)
    for piece in pieces(as_dense(examples).values):
        checksum.update(piece.data)
    return _finish_checksum(checksum, examples)


def written_hash(train: Examples, test: Examples | None) -> str:
    """Return the SHA-256 of all values as dense ones. By it, 1.0.0 knew sparse rows, and 1.1.0 large dense ones."""
    return hashlib.sha256(b"".join(_dense_checksum(each) for each in (train, test) if each)).hexdigest()
