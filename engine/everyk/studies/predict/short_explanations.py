"""The short form of `explain`: each row's answer, the columns that favour it, and its five weightiest voters.

A column favours an answer by how much less the row differs in it from nearby training rows with that answer than from
nearby rows with another. That is the score of ReliefF, for one row. It is measured under the winner's metric.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array, vstack

from everyk.arrays import Array, SparseRows, width_of
from everyk.data import Examples
from everyk.execution.inputs import TaskInputs
from everyk.execution.schedulers import Progress
from everyk.options.running import Running
from everyk.search.budget import Budget
from everyk.search.index import Index, NumberedRows
from everyk.search.neighbours import TieLabels
from everyk.studies.predict.explanations import (
    BATCH_CELLS,
    describe_voters,
    difference_sizes,
    find_voters,
    largest_entries,
    load_rows,
    value_text,
)
from everyk.studies.predict.model import Model, Queries
from everyk.studies.predict.table import answer_table

VOTERS = 5
SAMPLED_ROWS, NEAR_SHARE, LEAST_NEAR = 1000, 10, 10
"""Each side of the comparison is the nearest tenth, but at least ten, of a sample of up to so many training rows."""
LEAST_FAVOUR = 0.25
"""A column is named only if it has this share of the best column's score."""
EMBEDDING_COLUMNS = 64
"""A dense row of this many numbers without names is taken for an embedding, whose single columns mean nothing."""


def short_explanation(
    model: Model, batch: Examples, running: Running, progress: Progress | None = None
) -> pd.DataFrame:
    """List each row's weightiest voters, with its answer. A voter's weight is its mean over the members of a blend."""
    predicted = answer_table(model, batch, running, progress, None if model.train.is_regression else 1)["predicted"]
    found = [find_voters(model, at, batch, running, progress) for at in range(len(model.members))]
    train, queries = model.examples(0).train, found[0][0]
    lines = pd.concat(lines for _, lines in found).groupby(["query", "voter"], sort=False, as_index=False)
    merged = lines.agg(voter_distance=("voter_distance", "first"), weight=("weight", "sum"))
    merged["weight"] /= len(found)
    merged = merged.sort_values(["query", "weight"], ascending=[True, False], kind="stable")
    merged = merged.groupby("query").head(VOTERS)
    has_columns = queries.metric.definition.takes != "distances" and not _is_embedding(train)
    table, query = describe_voters(train, queries, merged, has_columns), merged["query"].to_numpy()
    place = table.columns.tolist().index("neighbour")
    table.insert(place, "predicted", predicted.array[query])
    if has_columns:
        table.insert(place + 1, "favoured_by", favouring_columns(train, queries, predicted)[query])
    return table if len(found) == 1 else table.drop(columns="distance")  # Each member has a distance of its own.


def as_text(table: pd.DataFrame) -> Iterator[str]:
    """Yield the lines that the command prints for a short explanation."""

    def brief(value: Any) -> str:
        return "undecided" if pd.isna(value) else f"{value:.6g}" if isinstance(value, float) else str(value)

    for _, lines in table.groupby("example", sort=False):
        voters = lines.to_dict("records")
        first = voters[0]
        favoured = f", favoured by {first['favoured_by']}" if first.get("favoured_by") else ""
        yield f"Row {first.get('id', first['example'])}: {brief(first['predicted'])}{favoured}"
        names = [str(each.get("neighbour_id", each["neighbour"])) for each in voters]
        targets = [brief(each.get("label", each.get("target"))) for each in voters]
        for each, name, target in zip(voters, names, targets, strict=True):
            how_near = each.get("differs") or (f"at {each['distance']:.3g}" if "distance" in each else "")
            voter = f"row {name:<{max(map(len, names))}}  {target:<{max(map(len, targets))}}"
            yield f"  {each['weight']:6.1%}  {voter}  {how_near}".rstrip()


def favouring_columns(train: Examples, queries: Queries, predicted: pd.Series) -> Array:
    """Return text such as `age: 54; sex: f` for each query: the columns that most favour its answer, best first."""
    phrases: list[list[str]] = [[] for _ in range(len(predicted))]
    for asked, agree, disagree in _sides(train, predicted):
        if not len(agree) or not len(disagree):
            continue
        size = min(SAMPLED_ROWS, max(LEAST_NEAR, min(len(agree), len(disagree))))  # Equal samples lie equally near.
        rows = load_rows(queries.rows, asked)[0]
        far, near = (_mean_differences(train, side, size, queries, rows) for side in (disagree, agree))
        favour = coo_array(far - near)
        best = np.zeros(len(asked))
        np.maximum.at(best, favour.row, favour.data)
        favour.data[favour.data < LEAST_FAVOUR * best[favour.row]] = 0
        values = rows.csr() if isinstance(rows, SparseRows) else rows
        for at, column in zip(*largest_entries(favour), strict=True):
            name = queries.rows.columns.names[column]
            phrases[asked[at]].append(f"{name}: {value_text(queries.rows, column, values[at, column])}")
    return np.array(["; ".join(each) for each in phrases], object)


def _sides(train: Examples, predicted: pd.Series) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the positions of queries with one answer, of the training rows that agree, and of those that do not.

    For a number, the fifth of the rows whose targets are nearest agree, and the farthest half do not.
    """
    if train.numbers is None:
        codes = predicted.cat.codes.to_numpy()
        for code in np.unique(codes[codes >= 0]):
            agrees = train.label == code
            yield np.flatnonzero(codes == code), np.flatnonzero(agrees), np.flatnonzero(~agrees)
        return
    targets, estimate = train.numbers[train.label], predicted.to_numpy(float, na_value=np.nan)
    centres = np.unique(np.quantile(targets, np.linspace(0.05, 0.95, 10), method="nearest"))
    nearest = np.where(np.isnan(estimate), -1, np.abs(estimate[:, None] - centres).argmin(axis=1))
    for at in np.unique(nearest[nearest >= 0]):
        gap = np.abs(targets - centres[at])
        near, far = np.quantile(gap, [0.2, 0.5])
        yield np.flatnonzero(nearest == at), np.flatnonzero(gap <= near), np.flatnonzero((gap > near) & (gap >= far))


def _mean_differences(train: Examples, side: Array, size: int, queries: Queries, rows: Any) -> csr_array:
    """Return how much each of the `rows` differs in each column from its nearest in a sample of one `side`."""
    drawn = np.sort(np.random.default_rng(0).choice(side, min(size, len(side)), replace=False))
    sample, metric, n = load_rows(train, drawn)[0], queries.metric, len(drawn)
    cache, depth = TaskInputs(Budget(1, 1 << 30, 1), {}), min(n, max(LEAST_NEAR, size // NEAR_SHARE))
    index = Index(cache, NumberedRows(sample, drawn), metric, np.arange(n), TieLabels(np.zeros(n, np.int32), 1))
    near = index.search(metric.points(rows), depth).row
    step, means = max(1, BATCH_CELLS // (depth * max(width_of(rows), width_of(sample)))), []
    for start in range(0, len(near), step):
        m = len(block := near[start : start + step])
        query = np.arange(m).repeat(depth)
        mean = csr_array((np.full(m * depth, 1 / depth), (query, np.arange(m * depth))))
        means.append(csr_array(mean @ difference_sizes(metric, rows[start + query], sample[block.ravel()])))
    return vstack(means, "csr")


def _is_embedding(train: Examples) -> bool:
    kinds, is_wide = {*train.columns.kinds.values()}, len(train.columns.numeric) >= EMBEDDING_COLUMNS
    is_unnamed = train.format is not None and train.format.is_array
    return is_wide and not isinstance(train.values, SparseRows) and (is_unnamed or kinds == {"vector"})
