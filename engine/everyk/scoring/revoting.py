"""The stored neighbours vote again, for what a result has no room to store.

That gives the votes with other labels, and every class's fraction of the vote.
The voting kernels are imported late, since most tables need none.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, vstack

from everyk.arrays import Array
from everyk.errors import option
from everyk.options.choices import RULES
from everyk.options.studies import Voting, VotingByClass
from everyk.scoring.runs import NotApplicable, Run, train_positions
from everyk.scoring.scores import Block, MulticlassScore, Scoring
from everyk.voting.counts import TemporalCounts, class_sizes, copies_of, listed_copies, ties_from_text

if TYPE_CHECKING:
    from everyk.voting.one_pass import VoteResults
    from everyk.voting.voters import Voters
    from everyk.voting.votes import ClassCounts

MAX_FRACTIONS = 1 << 25
"""About this many vote fractions are held in memory at once."""
K_AT_ONCE = 8
"""One pass over the neighbours lists the fractions at this many values of k."""
_TIES = ("tied_classes", "tied_weights")


def holds_neighbours(run: Run, k: int) -> bool:
    """Say whether the stored neighbours fill k places. Fewer rows do so by their weights, if no row is missing."""
    most = len(run.train_truth) - (run.evaluation != "test") if run.has("train_weight") else k
    return len(run.read("nth")) >= min(k, most)


def make_voters(run: Run, train_label: Array, stored: Mapping[str, Array], depth: int) -> "Voters":
    """Make voters `depth` deep from some examples' `neighbour`, `distance` and any other variables for revoting."""
    from everyk.voting.voters import Voters

    row, distance, weight = train_positions(run, stored["neighbour"]), stored["distance"], None
    if run.train_weight is not None:
        listed = listed_copies(copies_of(run.train_weight[row]), depth).ravel()
        row, distance = (each.repeat(listed).reshape(-1, depth) for each in (row, distance))
        weight = run.train_weight[row] / copies_of(run.train_weight[row])
    ties, tied_weight = (ties_from_text(stored[name], len(run.classes)) if name in stored else None for name in _TIES)
    next_distance = stored["next_distance"][:, -1] if "next_distance" in stored else None
    return Voters(
        train_label[row], distance, ties, next_distance, int(run.result.attrs["columns"]), weight, tied_weight
    )


def vote_again(
    run: Run, k: Sequence[int], rules: Sequence[str], voters: "Voters", label: Array, at: Array, **changed: Any
) -> "VoteResults":
    """Vote on the examples at the positions `at`, with these labels and the run's settings but for those `changed`."""
    from everyk.voting.votes import ClassCounts, vote

    counts, group = ClassCounts(_class_sizes(run)), None
    if run.evaluation == "leave-one-out":  # Each example's own class has one training row fewer.
        group, own = np.arange(len(at)), np.ones(len(at)) if run.weight is None else run.weight[at]
        counts = ClassCounts(counts.sizes, csr_array((own, (group, label)), (len(at), len(run.classes))))
    if _learns_from_earlier(run):
        counts, group = _earlier_counts(run, voters, at), np.arange(len(at))
    settings, example = _voting_settings(run, **changed), run.read("example")[at]
    return vote(settings, tuple(k), tuple(rules), counts, voters, label=label, example=example, group=group)


def score_all_fractions(
    run: Run, name: str, score: MulticlassScore, k: Array, rule: Array, blocks: Iterable[Block]
) -> Scoring:
    """Compute a score that needs every class's fraction of the vote, on the examples of some blocks of `support`.

    `k` and `rule` are the candidates'. The new votes must reproduce the blocks, or else the result lacks some of the
    rows that voted.
    """
    _require_neighbours(run, name, k, rule)
    at, most = np.concatenate([block.at for block in blocks]), run.examples * min(len(run.classes), int(k.max()))
    scores, influence = np.empty(len(k)), np.empty((len(at), len(k)), np.float32)
    label, weight = run.label[at], np.ones(len(at)) if run.weight is None else run.weight[at]
    for some in np.array_split(np.lexsort((k, rule)), min(len(k), math.ceil(len(k) * most / MAX_FRACTIONS))):
        revote, key = partial(_vote_fractions, run, k[some], rule[some], at), ("fractions", k[0], rule[0])
        # The scorecard asks for one candidate's fractions under each of several scores.
        is_kept = len(k) == 1 and run.has_room(key, 16 * most)
        stored = np.concatenate([block.values[:, some] for block in blocks])
        for each, fractions, support in zip(
            some, run.cached(key, revote) if is_kept else revote(), stored.T, strict=True
        ):
            if not np.allclose(fractions[np.arange(len(at)), label], support, rtol=0, atol=1e-8):
                raise _ties_not_stored(run, name)
            scores[each], per_weight = score(fractions, label, weight)
            influence[:, each] = per_weight * weight
    return scores, lambda block: influence[np.searchsorted(at, block.at)].astype(float)


def _require_neighbours(run: Run, name: str, k: Array, rule: Array) -> None:
    needs = f"score={name} needs every class's share of the vote"
    if run.kind != "sweep":
        raise NotApplicable(
            f"{needs}, and a result of {run.kind} keeps only that of the right class. Use balanced or f1."
        )
    if custom := [each for each in rule.tolist() if each not in RULES]:
        raise NotApplicable(
            f"{needs}, and a result does not keep the function of the rule {custom[0]!r}. Use log-loss."
        )
    if not all(map(run.has, ("nth", "neighbour", "distance", "train_label"))) or not holds_neighbours(run, k.max()):
        raise NotApplicable(
            f"{needs}, and this selection of {run.dataset} lacks the neighbours. Pass the whole Dataset."
        )


def _ties_not_stored(run: Run, name: str) -> NotApplicable:
    safe_k = min((distance < distance[:, -1:]).sum(axis=1).min() for _, (distance,) in run.blocks("distance"))
    remedy = f"Give {option('k', f'{run.k[0]}-{safe_k}', bare=True)}, or sweep" if safe_k >= run.k[0] else "Sweep"
    return NotApplicable(
        f"score={name} needs the classes of the rows that tie with an example's last neighbour, and this sweep of "
        f"{run.dataset} did not keep them. {remedy} again with {option('score', name, bare=True)}, and with "
        f"{option('overwrite', True)} if there is a store."
    )


def _vote_fractions(run: Run, k: Array, rule: Array, at: Array) -> list[csr_array]:
    """Return each candidate's fractions of the vote, for the examples `at`. They must come by rule, and then by k."""
    from everyk.voting.votes import vote

    settings, voted, by_candidate = _voting_settings(run, vote_ties="abstain"), [], [list[csr_array]() for _ in k]
    passes = np.split(np.arange(len(k)), np.union1d(np.unique(rule, return_index=True)[1], np.r_[: len(k) : K_AT_ONCE]))
    for rows, voters, counts in _stored_voters(run):
        queries = {"label": run.label[rows], "example": rows, "group": np.arange(len(rows)) * counts.timed}
        for some in passes[1:]:
            votes = vote(settings, tuple(k[some]), (str(rule[some[0]]),), counts, voters, shares=True, **queries)
            for place, each in enumerate(some):
                by_candidate[each].append(votes.fractions_at(place))
        voted.append(rows)
    order = np.argsort(np.concatenate(voted))[at]
    return [vstack(by_candidate.pop(0), format="csr")[order] for _ in k]


def _stored_voters(run: Run) -> Iterator[tuple[Array, "Voters", "ClassCounts"]]:
    """Yield the positions of some examples at a time, their voters, and the counts that give their class weights.

    Balanced class weights come from the earlier rows, or from those outside each fold.
    """
    from everyk.voting.votes import ClassCounts

    names = [name for name in ("neighbour", "distance", "next_distance", *_TIES) if run.has(name)]
    depth = most if holds_neighbours(run, most := run.settings["k"][-1]) else len(run.read("nth"))
    sizes, weighs = _class_sizes(run), run.settings["class_weight"] != "none"
    for rows, values in run.blocks(*names):
        at = np.arange(rows.start, rows.stop)
        voters = make_voters(run, run.train_truth, dict(zip(names, values, strict=True)), depth)
        if weighs and run.evaluation == "folds":
            fold = run.read("fold")
            for each in np.unique(fold[rows]):
                inside = np.flatnonzero(fold[rows] == each)
                outside = sizes - np.bincount(run.label[fold == each], run.weight_at(fold == each), len(sizes))
                yield at[inside], voters[inside], ClassCounts(outside)  # type: ignore[index]
        else:
            is_timed = weighs and _learns_from_earlier(run)
            yield at, voters, _earlier_counts(run, voters, at) if is_timed else ClassCounts(sizes)


def _class_sizes(run: Run) -> Array:
    return run.cached("training sizes", lambda: class_sizes(run.train_truth, run.train_weight, len(run.classes)))


def _learns_from_earlier(run: Run) -> bool:
    return run.settings.get("learns_from") == "earlier rows"


def _earlier_counts(run: Run, voters: "Voters", at: Array) -> "ClassCounts":
    """Count the classes among the rows that could vote for some examples of a run by time."""
    from everyk.voting.votes import ClassCounts

    train_group, group = (run.read(name) if run.has("train_group") else None for name in ("train_group", "group"))
    rows = run.cached(
        "earlier rows",
        lambda: TemporalCounts.of(
            run.train_truth, run.read("train_time"), train_group, len(run.classes), run.train_weight
        ),
    )
    return ClassCounts.earlier(
        _class_sizes(run), rows, voters, run.read("time")[at], None if group is None else group[at]
    )


def _voting_settings(run: Run, **changed: Any) -> Voting:
    model = VotingByClass if "by_class" in run.settings else Voting
    return model.model_construct(None, **(run.settings | changed))
