"""Outputs with a row for each example: the audit of the targets, and the neighbour graph."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_matrix

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.registry import study_named
from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import Results, Run, as_runs, read_names, train_positions
from everyk.scoring.strength import too_weak
from everyk.scoring.wording import format_k_list
from everyk.studies.clean.label_noise import audit_depth, label_noise
from everyk.studies.clean.target_noise import target_noise
from everyk.studies.clean.twins import twins

log = logging.getLogger("everyk")

KINDS = ("central", "border", "unclassifiable")
NAMED = 3
"""The neighbours that are named for each example."""


def audit(result: xr.Dataset | Run, *, rule: str | None = None, top: int | None = None) -> pd.DataFrame:
    """A sweep's examples, most suspect first: all, or the `top` of each class.

    `score` runs from 0 to 1, and `suggested` is the class that the neighbours point to. `kind` and `good_k` say which k
    get it right under `rule`, by default the first. `neighbours` are the nearest of the class `rival`.

    In regression, `suggested` is the median of the neighbours' targets, and `score` says how many typical errors the
    target lies from it. `estimate` is that of `rule` at its best k, and `top` counts all examples together.

    It logs a warning if the features barely beat the baseline, and so are too weak to audit.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `sweep`.
    rule : str, optional
        The rule under which a k counts as right. By default the sweep's first.
    top : int, optional
        List only this many of each class.

    Returns
    -------
    DataFrame
        A row for each example: `example`, `label`, `suggested`, `score`, any `id`, `rank`, `class_rank`, `class_score`,
        `kind`, `good_k`, `rival`, `neighbours` and `conflict`. In regression: `example`, `target`, `suggested`,
        `score`, any `id`, `rank`, `estimate`, `neighbours` and `conflict`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> len(everyk.audit(result)), len(everyk.audit(result, top=2))
    (150, 6)
    """
    frame = audited(run := sweep_of(result, "An audit"), rule, top)
    if weakness := too_weak(run):
        log.warning("%s", weakness, extra={"dataset": run.dataset})
    return frame


def audited(run: Run, rule: str | None, top: int | None = None) -> pd.DataFrame:
    """`audit` without its warning."""
    at_rule = run.rule_at(rule)
    if top is not None and top < 1:
        raise EverykError(f"top: {top} would list nothing. Give 1 or more.")
    return pd.DataFrame({"classes": _of_labels, "numbers": _of_targets}[run.target_kind](run, at_rule, top))


def _of_labels(run: Run, at_rule: int, top: int | None) -> dict[str, Any]:
    score, rival, suggested = label_noise(run)
    order = np.argsort(-score, kind="stable")
    in_class = pd.Series(order).groupby(run.label[order]).cumcount().to_numpy() + 1
    ranks = np.flatnonzero(in_class <= (top or len(order)))
    at, label = order[ranks], run.label[order[ranks]]
    rising = np.sort(at)
    back = np.searchsorted(rising, at)
    return {
        "example": run.read("example")[at],
        "label": read_names(run, "class_name")[label],
        "suggested": read_names(run, "class_name")[suggested[at]],
        "score": score[at],
        **({"id": read_names(run, "id")[at]} if run.has("id") else {}),
        "rank": ranks + 1,
        "class_rank": in_class[ranks],
        "class_score": 1 - (in_class[ranks] - 1) / run.sizes[label],
        "kind": np.array(KINDS, object)[kinds(run, at_rule)[at]],
        "good_k": _good_k(run, at_rule, rising)[back],
        "rival": read_names(run, "class_name")[rival[at]],
        "neighbours": _responsible(run, rising, rival)[back],
        "conflict": np.isin(at, twins(run).index),
    }


def _of_targets(run: Run, at_rule: int, top: int | None) -> dict[str, Any]:
    score, suggested, _ = target_noise(run)
    at = np.argsort(-score, kind="stable")[:top]
    nearest = train_positions(run, run.read("neighbour", nth=slice(NAMED))[at])
    names = read_names(run, "train_id" if run.has("train_id") else "train_row")
    named = zip(*(map(str, names[column].tolist()) for column in nearest.T), strict=True)
    return {
        "example": run.read("example")[at],
        "target": run.truth[at],
        "suggested": suggested[at],
        "score": score[at],
        **({"id": read_names(run, "id")[at]} if run.has("id") else {}),
        "rank": np.arange(1, len(at) + 1),
        "estimate": estimates(run, at_rule)[1][at],
        "neighbours": np.array(list(map(", ".join, named)), object),
        "conflict": np.isin(at, twins(run).index),
    }


def estimates(run: Run, rule: int) -> tuple[int, Array]:
    """A regression's best k under the rule at that position, and each example's estimate there."""
    best = main_candidates(run).intervals()[rule :: len(run.rules)].best
    return int(run.k[best]), run.read("estimate", k=[best], rule=[rule])[:, 0, 0]


def neighbour_graph(result: xr.Dataset, k: int | None = None) -> csr_matrix:
    """The distances to the `k` nearest training rows, by default all that are stored, for scikit-learn and cleanlab.

    `result` is a sweep or a graph. Rows and columns are positions along `example` and `train_row`. A row's entries rise
    by distance, and a 0 is kept.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `sweep`, `neighbours` or `from_neighbours`.
    k : int, optional
        The entries in each row.

    Returns
    -------
    scipy.sparse.csr_matrix of shape (examples, training rows)
        The distances.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> graph = everyk.tables.neighbour_graph(result, k=2)
    >>> graph.shape, graph.nnz
    ((150, 150), 300)
    """
    run, *others = as_runs(result)
    if others or "neighbour" not in study_named(run.kind).variables:
        found = f"{len(others) + 1} results" if others else f"that of {run.kind}"
        raise EverykError(f"A neighbour graph needs the result of one sweep or of neighbours, not {found}.")
    stored = len(run.read("nth"))
    if not 1 <= (k := stored if k is None else k) <= stored:
        raise EverykError(f"k={k} is not among the stored neighbours of {run.dataset}. Give a k from 1 to {stored}.")
    neighbour, distance = (run.read(name, nth=slice(k)).flatten() for name in ("neighbour", "distance"))
    n, shape = run.examples, (run.examples, len(run.read("train_row")))
    return csr_matrix((distance, train_positions(run, neighbour), k * np.arange(n + 1)), shape)


def sweep_of(result: Results, what: str) -> Run:
    run, *others = as_runs(result)
    if others or run.kind != "sweep":
        found = f"{len(others) + 1} results" if others else f"that of {run.kind}"
        remedy = (not others and run.remedy) or " Pass one sweep's result or store."
        raise EverykError(f"{what} needs the result of one sweep, not {found}.{remedy}")
    return run


def kinds(run: Run, rule: int) -> Array:
    """Each example's position in KINDS."""
    blocks = (right[..., 0] for _, (right,) in run.blocks("correct", rule=[rule]))
    return run.keep(
        ("kinds", rule),
        lambda: np.concatenate([np.int8(2) - right.any(axis=1) - right.all(axis=1) for right in blocks]),
    )


def _within(rising: Array, rows: slice) -> Array:
    return rising[slice(*np.searchsorted(rising, [rows.start, rows.stop]))] - int(rows.start)


def _good_k(run: Run, rule: int, rising: Array) -> Array:
    texts = []
    for rows, (correct,) in run.blocks("correct", rule=[rule]):
        right = correct[_within(rising, rows), :, 0]
        packed = np.ascontiguousarray(np.packbits(right, axis=1))
        _, first, which = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        texts.append(np.array([format_k_list(run.k[each].tolist()) for each in right[first]], object)[which])
    return np.concatenate(texts)


def _responsible(run: Run, rising: Array, rival: Array) -> Array:
    names, train_label = read_names(run, "train_id" if run.has("train_id") else "train_row"), run.read("train_label")
    texts = []
    for rows, (neighbour,) in run.blocks("neighbour", nth=np.arange(audit_depth(run))):
        at = _within(rising, rows)
        voters, against = train_positions(run, neighbour[at]), rival[rows][at, None]
        named = (train_label[voters] == against) & (against != run.label[rows][at, None])
        named &= named.cumsum(axis=1) <= NAMED
        words, ends = list(map(str, names[voters[named]].tolist())), named.sum(axis=1).cumsum().tolist()
        texts += [", ".join(words[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    return np.array(texts, object)
