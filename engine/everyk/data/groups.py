"""Making groups of the rows that share an `id` or a subject, where no option gives groups.

Rows of one patient resemble each other. If they vote for each other, the score is not that of new patients.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from everyk.arrays import Array, Matrix, dense_columns
from everyk.data.examples import Columns, Examples
from everyk.data.labels import identifiers
from everyk.errors import option
from everyk.options.reading import NO_GROUPS

COMPARED_ROWS, COMPARED_COLUMNS, COMPARED_PAIRS = 20_000, 64, 2000
FEW_PAIRS = 15
"""Fewer pairs of rows may be near by chance."""
NEAR_SHARE = 0.05
"""Two rows are near if only this share of all pairs is nearer."""
NEAR_RATIO = 0.85
"""Rows of one value must also be at most this far apart, as a share of the distance to the rows of the next value."""


def with_groups(parts: Sequence[Examples], roles: Sequence[Mapping[str, pd.Series]]) -> list[Examples]:
    """Return a training set and any second set with the rows of one `id` or subject in one group, and a note on that.

    `roles` holds the columns of the training set, and then those of a test set or of queries. A batch to predict gets
    no groups, since every row may vote for a new one.
    """
    counts = {role: roles[0][role].nunique() for role in ("id", "subject") if role in roles[0]}
    if not counts or parts[0].group is not None:
        return list(parts)
    role = min(counts, key=counts.__getitem__)
    columns = [each[role] for each in roles if role in each]
    if len(columns) == 1 and counts[role] == len(columns[0]):
        return list(parts)
    names = [identifiers(cells)[part.row] for part, cells in zip(parts, columns, strict=False)]
    is_mixed = len({each.dtype.kind in "iu" for each in names}) > 1
    together = np.concatenate([each.astype(str) if is_mixed else each for each in names])
    is_missing = (
        np.isin(together, ("", "?", "NA")) if together.dtype.kind not in "iuf" else np.zeros(len(together), bool)
    )
    codes = pd.factorize(together, sort=True)[0]
    codes[is_missing] = codes.max() + 1 + np.arange(np.count_nonzero(is_missing))
    train, n, name, notes = parts[0], len(parts[0]), columns[0].name, []
    if len(names) > 1 and _starts_again(parts, codes[:n], codes[n:]):
        codes[n:] += codes.max() + 1
        notes.append(f"The second set numbers its rows afresh in {name!r}, so it shares none with the training set.")
    codes = np.unique(codes, return_inverse=True)[1].astype(np.int32)
    count, undo = len(pd.unique(codes[:n])), option("group", NO_GROUPS, bare=True)
    if codes.max() + 1 == len(codes) or count == 1:
        return list(parts)

    if train.time is not None:
        note = (
            f"Earlier rows of the same {name!r} vote, as they can for a later one. {option('group', name)} bars them."
        )
    elif train.class_names.size and _count_pairs(codes[:n], train.label) == count < 1.5 * len(pd.unique(train.label)):
        note = f"Rows that share {name!r} vote for each other, since most classes have no other rows."
    elif train.fold is not None and _count_pairs(codes[:n], train.fold) > count:
        warning = (
            f"Your folds split rows that share {name!r}, so those vote for each other. If new rows will have new "
            f"values of it, give {option('folds')} in place of {option('fold_column')}."
        )
        return [replace(train, warnings=(*train.warnings, warning)), *parts[1:]]
    else:
        note = f"Rows that share {name!r} form {codes.max() + 1:,} groups, and do not vote for each other; "
        note += f"{undo} lets them."
        grouped = [
            part.with_roles(group=group) for part, group in zip(parts, np.split(codes, [n])[: len(names)], strict=False)
        ]
        parts = [replace(grouped[0], found_roles=(*train.found_roles, "group")), *grouped[1:], *parts[len(names) :]]
    return [replace(parts[0], notes=(*train.notes, *notes, note)), *parts[1:]]


def _count_pairs(codes: Array, others: Array) -> int:
    return len(pd.unique(codes.astype(np.int64) << 32 | others))


def _starts_again(parts: Sequence[Examples], ours: Array, theirs: Array) -> bool:
    """Tell whether two sets merely count alike: their names begin alike, and rows of one name are not near."""
    first = [pd.unique(codes) for codes in (ours, theirs)]
    shared = min(map(len, first))
    if not any(np.array_equal(order(first[0])[:shared], order(first[1])[:shared]) for order in (np.asarray, np.sort)):
        return False
    return not Nearness([part.values for part in parts], parts[0].columns).of_equal_codes([ours, theirs])


class Nearness:
    """The first rows of one set or of two, in some evenly spaced columns, for telling whether pairs are near."""

    def __init__(self, sets: Sequence[Matrix], columns: Columns) -> None:
        names = columns.names
        chosen = np.arange(0, len(names), len(names) // COMPARED_COLUMNS + 1)
        self.names, self.is_nominal = [names[at] for at in chosen.tolist()], chosen >= len(columns.numeric)
        blocks = [dense_columns(values[:COMPARED_ROWS], chosen) for values in sets]
        self.set = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        rows = np.vstack(blocks, dtype=float)
        self.hash = pd.util.hash_array(rows.ravel()).reshape(rows.shape) @ np.arange(
            1, 2 * len(chosen), 2, dtype=np.uint64
        )
        with np.errstate(all="ignore"):
            present = np.isfinite(rows)
            rows -= rows.sum(axis=0, where=present) / present.sum(axis=0)
            self.rows = np.nan_to_num(rows / np.sqrt(np.mean(rows**2, axis=0, where=present)), posinf=0, neginf=0)

    def of_equal_codes(self, by_set: Sequence[Array], without: Collection[str] = ()) -> bool:
        """Tell whether rows with one code are near each other, `without` some columns. Two sets pair only across.

        Rows with the next code must not be as near. They are for a quantity, and for the row numbers of a sorted file.
        """
        codes = np.concatenate([each[:COMPARED_ROWS] for each in by_set])
        order = np.lexsort((self.hash, self.set, codes))  # So the order of the input does not matter.
        code, step = codes[order], np.diff(self.set[order])
        is_pair = step > 0 if len(by_set) > 1 else np.diff(self.hash[order]) != 0  # Copies prove nothing.
        at = np.flatnonzero(is_pair & (np.diff(code) == 0) & (code[1:] >= 0))
        if len(at) < FEW_PAIRS:
            return False
        at = at[:: len(at) // COMPARED_PAIRS + 1]
        counts = np.array([name not in without for name in self.names])

        def distance_to(others: Array) -> Array:
            squares = (self.rows[order[at + 1]] - self.rows[order[others % len(order)]]) ** 2
            return np.asarray(np.sqrt(np.where(self.is_nominal, 2.0 * (squares > 0), squares) @ counts))

        within = np.median(distance_to(at))
        if within >= NEAR_RATIO * np.median(distance_to(np.searchsorted(code, code[at], "right"))):
            return False
        to_any = distance_to(np.random.default_rng(0).integers(len(order), size=(5, len(at))))
        return bool(within <= np.quantile(to_any, NEAR_SHARE))
