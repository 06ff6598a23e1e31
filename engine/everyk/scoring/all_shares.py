"""Every class's share of the vote. A store has no room for those, so the stored neighbours vote again."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array, vstack

from everyk.arrays import Array
from everyk.options.choices import RULES
from everyk.scoring.blocks import Scoring
from everyk.scoring.of_shares import OfShares
from everyk.scoring.revoting import shares_again, voters_of
from everyk.scoring.runs import CELLS, NotApplicable, Run
from everyk.voting.counts import ties_from_text

if TYPE_CHECKING:
    from everyk.voting.voters import Voters

HELD = 1 << 25
"""About as many shares are held at once."""


def scoring_by_shares(run: Run, name: str, of: OfShares, k: Array, rule: Array, at: Array) -> Scoring:
    """The score `name` of the candidates with these k and rules, on the examples at the rising positions `at`."""
    _require_voters(run, name, k, rule)
    scores, influence = np.empty(len(k)), np.empty((len(at), len(k)), np.float32)
    step = max(1, HELD // (run.examples * min(len(run.classes), int(k.max()))))
    for first in range(0, len(k), step):
        parts: dict[int, list[csr_array]] = {each: [] for each in range(first, min(first + step, len(k)))}
        for rows, voters, support in _voters(run):
            for each, own in parts.items():
                shares = _shares(run, int(k[each]), str(rule[each]), rows, voters)
                stored = support[:, np.searchsorted(run.k, k[each]), run.rule_at(str(rule[each]))]
                if not np.allclose(shares[np.arange(len(stored)), run.label[rows]], stored, rtol=0, atol=1e-8):
                    raise _lacking_ties(run, name)
                own.append(csr_array(shares))
        for each, own in parts.items():
            scores[each], influence[:, each] = of(vstack(own, format="csr")[at], run.label[at])
    return scores, lambda block: influence[np.searchsorted(at, block.at)].astype(float)


def _require_voters(run: Run, name: str, k: Array, rule: Array) -> None:
    needs = f"score={name} needs every class's share of the vote"
    if run.kind != "sweep":
        raise NotApplicable(
            f"{needs}, and a result of {run.kind} keeps only that of the right class. Use balanced or f1."
        )
    if own := [each for each in rule.tolist() if each not in RULES]:
        raise NotApplicable(f"{needs}, and a result does not keep the function of the rule {own[0]!r}. Use log-loss.")
    if not all(map(run.has, ("nth", "neighbour", "distance", "train_label"))) or len(run.read("nth")) < k.max():
        raise NotApplicable(
            f"{needs}, and this selection of {run.dataset} lacks the neighbours. Pass the whole Dataset."
        )


def _lacking_ties(run: Run, name: str) -> NotApplicable:
    safe = min((distance < distance[:, -1:]).sum(axis=1).min() for _, (distance,) in run.blocks("distance"))
    fewer = f"Give --k {run.k[0]}-{safe}, or sweep" if safe >= run.k[0] else "Sweep"
    return NotApplicable(
        f"score={name} needs the classes of the rows that tie with an example's last neighbour, and this sweep of "
        f"{run.dataset} did not keep them. {fewer} again with --score {name}, and with --overwrite if there is a store."
    )


def _voters(run: Run) -> Iterator[tuple[slice, "Voters", Array]]:
    """A few examples at a time, with their stored `support`."""
    classes, numbers = len(run.classes), run.read("train_row")
    further = [name for name in ("tied_classes", "next_distance") if run.has(name)]
    for rows, (neighbour, distance, support, *rest) in run.blocks("neighbour", "distance", "support", *further):
        label, more = run.train_truth[np.searchsorted(numbers, neighbour)], dict(zip(further, rest, strict=True))
        edge = ties_from_text(more["tied_classes"], classes) if "tied_classes" in more else None
        voters = voters_of(
            run, label, distance, more["next_distance"][:, -1] if "next_distance" in more else None, edge
        )
        for start in range(0, len(label), step := max(1, CELLS // classes)):
            some = slice(start, min(start + step, len(label)))
            yield slice(rows.start + some.start, rows.start + some.stop), voters[some], support[some]


def _shares(run: Run, k: int, rule: str, rows: slice, voters: "Voters") -> Array:
    """(m, classes). Under folds, balanced weights are those of the rows outside each example's fold."""
    sizes = run.keep("training sizes", lambda: np.bincount(run.train_truth, minlength=len(run.classes)))
    if run.evaluation != "folds" or run.settings["class_weight"] == "none":
        return shares_again(run, k, rule, voters, sizes)
    fold, shares = run.read("fold"), np.empty((len(voters), len(sizes)))
    for each in np.unique(fold[rows]):
        outside, own = sizes - np.bincount(run.label[fold == each], minlength=len(sizes)), fold[rows] == each
        shares[own] = shares_again(run, k, rule, voters[np.flatnonzero(own)], outside)  # type: ignore[index]
    return shares
