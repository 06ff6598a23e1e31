"""Adding classes and rows to a `Model`. Its transforms, k, rules and calibration stay, and so does the old model.

An addition reads only the new rows' features, and the grown model takes over the segments of the old one's index.
"""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from everyk.arrays import Array, SparseRows, in_memory, pieces
from everyk.data.examples import Examples, as_dense, as_sparse
from everyk.data.growing import appended, appended_codes, appended_rows
from everyk.data.labels import text_array
from everyk.data.matrices import blank_warning
from everyk.data.roles import MOST_WEIGHT
from everyk.errors import EverykError, option
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, sparse_values
from everyk.search.index import NumberedRows
from everyk.search.neighbours import TieLabels
from everyk.studies.predict.model import Member, Model, Queries
from everyk.studies.sweep import ClassWeighted
from everyk.voting.weights import RowWeights

log = logging.getLogger("everyk")


def with_classes(model: Model, names: Array, moved: Array, class_weights: Array) -> Model:
    """Return the model with the classes `names`, among which its own lie at the positions `moved`.

    `class_weights` counts for the new ones, if the user has given the classes weights.
    """

    def spread(values: Any, fill: Any) -> Array:
        every = np.full(len(names), fill, float)
        every[moved] = values
        return every

    def with_weights(member: Member) -> Member:
        if not isinstance(settings := member.settings, ClassWeighted):
            return member
        by_class = tuple(spread(settings.by_class, class_weights).tolist())
        return replace(member, settings=settings.model_copy(update={"by_class": by_class}))

    learnt = dict(model.learnt)
    if calibration := learnt.get("calibration"):
        learnt["calibration"] = replace(calibration, base=spread(calibration.base, 0))
    if sets := learnt.get("sets"):  # With a base of 0, a class is then in a set just if it has a vote.
        learnt["sets"] = replace(sets, thresholds=spread(sets.thresholds, np.finfo(float).max))
    if cutoff := learnt.get("cutoff"):
        learnt["cutoff"] = replace(cutoff, positive=int(moved[cutoff.positive]))
    train = replace(model.train, class_names=names, label=moved.astype(np.int32)[model.train.label])
    grown = replace(model, train=train, members=tuple(map(with_weights, model.members)), learnt=learnt)
    grown.segments.update(model.segments if (np.diff(moved) > 0).all() else {})  # They assume the labels' order.
    return grown


def with_rows(model: Model, added: Examples, rows_read: int) -> Model:
    """Return the model with more rows, or raise if a fit would refuse them.

    `added` comes from `Model.read`, with the model's labels or with `numbers` of its own. It is what is left of
    `rows_read` rows.
    """
    train = model.train
    if model.members[0].metric.by_number:
        raise EverykError("Under precomputed, a new row would need a new column in every other row. Fit again.")
    added = _like(added, train)
    queries = [model.queries(at, added) for at in range(len(model.members))]
    for rows, metric, _ in queries:  # This refuses a row that the transform leaves without a direction.
        NumberedRows(rows.values, rows.row).points(np.arange(len(rows)), metric, None)
    if len(queries[0].blank):
        log.warning("%s", blank_warning(added.row[queries[0].blank], rows_read, "added rows"))
    train = _joined(train, added, rows_read)
    members = tuple(_covering(member, each, train) for member, each in zip(model.members, queries, strict=True))
    grown = replace(model, train=train, members=members)
    grown.segments.update(model.segments)
    for at, each in enumerate(queries):
        _carry_over(model, grown, at, each.rows)
    return grown


def _like(added: Examples, train: Examples) -> Examples:
    """Return rows in memory, sparse if the training rows are, and in their type if that holds the values."""
    values: Any = (as_sparse if isinstance(train.values, SparseRows) else as_dense)(added).values[:]
    with np.errstate(over="ignore"):
        narrow = values.astype(train.values.dtype)
    fits = narrow.equals(values) if isinstance(values, SparseRows) else np.array_equal(narrow, values, equal_nan=True)
    return replace(added, values=narrow if fits else values)


def _joined(train: Examples, added: Examples, rows_read: int) -> Examples:
    """Append the rows. They are numbered on from all that were read before, even those that were left out."""
    numbers = train.numbers
    if numbers is not None and added.numbers is not None:
        numbers, label = appended_codes(numbers, train.label, added.numbers[added.label])
    else:
        label = appended(train.label, added.label)
    first = max(len(train) + train.unlabelled + train.incomplete, int(train.row[-1]) + 1)
    if added.weight is not None and train.weight is None:
        train = train.with_roles(weight=np.ones(len(train)))
    roles = {role: _joined_role(role, values, added) for role, values in train.roles.items()}
    if "weight" in roles and roles["weight"].sum() > MOST_WEIGHT:
        raise EverykError(f"{option('sample_weight')}: the weights would sum to over {MOST_WEIGHT:g} copies.")
    return replace(
        train,
        values=appended_rows(train.values, added.values),
        columns=added.columns,
        row=appended(train.row, first + added.row),
        label=label,
        numbers=numbers,
        roles=roles,
        incomplete=first + rows_read - len(label) - train.unlabelled,
    )


def _joined_role(role: str, values: Array, added: Examples) -> Array:
    """Groups, times and folds decided only who voted in the fit. An added row has none, which is -1."""
    if role != "id":
        unknown = np.full((len(added), *values.shape[1:]), 1 if role == "weight" else -1, values.dtype)
        return appended(values, added.roles.get(role, unknown))
    ids = np.full(len(added), "") if added.id is None else added.id
    if np.result_type(values, ids).kind in "iu" or {values.dtype.kind, ids.dtype.kind} == {"U"}:
        return appended(values, ids)
    if values.dtype.kind == "O":
        return appended(values, np.array([*map(str, ids.tolist())], values.dtype))
    return text_array([*map(str, values.tolist()), *map(str, ids.tolist())])


def _covering(member: Member, added: Queries, train: Examples) -> Member:
    """Return a member with the same distances, in a form that can search the added rows too."""
    values, metric = added.rows.values, added.metric
    if isinstance(metric, SparseMetric) and isinstance(values, SparseRows):
        metric = _sparse_covering(metric, values, member, train)
    else:
        metric = metric.covering(partial(pieces, values))
    compact = member.options.compact and train.values.dtype.itemsize <= 4
    if metric.dtype == np.float32 and not compact:
        metric = replace(metric, dtype=np.dtype(np.float64))
    has_missing = np.isnan(values.value if isinstance(values, SparseRows) else values[:]).any()
    options = replace(member.options, has_missing=member.options.has_missing or bool(has_missing), compact=compact)
    return replace(member, metric=metric, options=options)


def _sparse_covering(metric: SparseMetric, added: SparseRows, member: Member, train: Examples) -> FittedMetric:
    """Widen the bounds on the rows' lengths, sizes and signs. Only the first negative value takes a pass over all."""
    own, signs = replace(metric, signed_columns=None).covering(partial(pieces, added)), metric.signed_columns
    if signs is None and own.signed_columns is not None:
        return metric.covering(partial(pieces, member.in_form(train).values))
    if signs is not None:
        rows = sparse_values(metric.points(added))  # type: ignore[arg-type]
        signs = np.union1d(signs[0], rows.column[rows.value > 0]), np.union1d(signs[1], rows.column[rows.value < 0])
    return replace(
        metric,
        mean_entries=metric.mean_entries + (own.mean_entries - metric.mean_entries) * len(added) / len(train),
        most_entries=max(metric.most_entries, own.most_entries),
        largest_size=max(metric.largest_size, own.largest_size),
        signed_columns=signs,
    )


def _carry_over(model: Model, grown: Model, at: int, added: Examples) -> None:
    """Extend what a member has derived from the training rows, so that the next answer need not read them all."""
    old, train = model.examples(at), grown.train
    if old.train.values is not model.train.values and in_memory(old.train.values):
        train = replace(train, values=appended_rows(old.train.values, added.values[:]), columns=added.columns)
    elif old.train.values is not model.train.values:
        return
    data = grown.examples(at, train)
    if (weights := old.row_weights) and train.weight is not None:
        n, pair = len(old.train), np.asarray(weights.pairs.of_row)
        label = weights.label
        if train.numbers is not None and old.train.numbers is not None:
            label = train.numbers.searchsorted(old.train.numbers[label])
        pairs, pair = appended_codes(label + 1j * weights.weight, pair, train.label[n:] + 1j * train.weight[n:])
        data.row_weights = RowWeights(
            TieLabels(pair, len(pairs)), pairs.real.astype(np.int32), pairs.imag.copy(), train.label_count
        )
