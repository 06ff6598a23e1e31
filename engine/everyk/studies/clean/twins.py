"""Examples that have a copy with another label or target."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.options.studies import Near
from everyk.scoring.copies import copies, pairs
from everyk.scoring.findings import Finding, described, exactly, listed, owned_up, share_of
from everyk.scoring.runs import NO_CLASSES, NotApplicable, Results, Run, as_runs, train_positions


def conflicts(result: Results, *, near: Near = 0) -> pd.DataFrame:
    """The examples that have a twin with another label or target: a row with the same features, or one that is near.

    `twin` is one such row's number in the input that `twin_in` names: `train`, or a separate `test` set.

    Parameters
    ----------
    result : xarray.Dataset, or an iterable of them
        Results of `sweep`. Other results are skipped.
    near : float or "auto"
        Rows within this distance are twins. `auto` takes those that are nearer than chance can explain.

    Returns
    -------
    DataFrame
        A row for each such example: `example`, `label`, `twin`, `twin_label`, `twin_in` and `distance`, with any `id`
        and `twin_id`. A regression has `target` and `twin_target` in place of the labels.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep([[0], [0], [5], [6]], ["a", "b", "b", "b"], k=1)
    >>> everyk.tables.conflicts(result)[["example", "twin"]].values.tolist()
    [[0, 1], [1, 0]]
    """
    return owned_up(listed(find_conflicts, as_runs(result, near=near)))


def find_conflicts(run: Run, default: Near = 0) -> Finding:
    if not run.labelled:
        raise NotApplicable(NO_CLASSES)
    found, others = copies(run, near := run.near_or(default)), twins(run, near)
    at = others.index.to_numpy()
    frame = pd.DataFrame({"example": run.read("example")[at], **described(run, at)}).join(others.reset_index(drop=True))
    counts = exactly(int((frame["distance"] == 0).sum()), len(at))
    headline = f"{share_of(len(at), run, 'has', 'have')} a copy with another {run.truth_name}{counts}."
    meaning = (
        found.meaning_under(frame["distance"].to_numpy()) if near else f"{found.meaning} --near auto adds near ones."
    )
    return Finding(frame, headline, meaning, (found.lacks,) * bool(found.lacks))


def twins(run: Run, near: Near = 0) -> pd.DataFrame:
    """Indexed by the examples' positions. The nearest twin counts, and an identical example before a neighbour."""

    def frame(at: Array, twin: Array, distance: Array, source: str, among: str) -> pd.DataFrame:
        about = described(run, twin, among, "twin_")
        name = f"twin_{run.truth_name}"
        row = run.read("train_row" if among else "example")[twin]
        return pd.DataFrame({"twin": row, name: about.pop(name), "twin_in": source, **about, "distance": distance}, at)

    def find() -> pd.DataFrame:
        at, twin = _identical(run)
        found = [frame(at, twin, np.zeros(len(at)), "test" if run.evaluation == "test" else "train", "")]
        found += [frame(*batch, "train", "train_") for batch in _neighbouring(run, near)]
        every = pd.concat(found).sort_values("distance", kind="stable")
        return every[~every.index.duplicated()].sort_index()

    return run.keep(("twins", near), find)


def _neighbouring(run: Run, near: Near) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of examples' positions, their first clashing copy's along `train_row`, and the distances."""
    for at, row, distance in pairs(run, copies(run, near).all):
        voter = train_positions(run, row)
        clash = np.flatnonzero(run.train_truth[voter] != run.truth[at])
        first = clash[np.diff(at[clash], prepend=-1) > 0]
        yield at[first], voter[first], distance[first]


def _identical(run: Run) -> tuple[Array, Array]:
    """The positions of the examples that have a copy with another label, and of one such copy."""
    first_copy = run.read("first_copy")
    at = np.flatnonzero(np.isin(first_copy, first_copy[first_copy != run.read("example")]))
    same = pd.Series(run.truth[at], at).groupby(first_copy[at])
    least, greatest = (same.transform(end).to_numpy(int) for end in ("idxmin", "idxmax"))
    twin = np.where(run.truth[at] == run.truth[least], greatest, least)
    differs = run.truth[twin] != run.truth[at]
    return at[differs], twin[differs]
