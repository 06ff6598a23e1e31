"""Warnings that bear on a run's score, each with the score that it would have without the cause.

Test rows that copy training rows are left out. Otherwise the stored neighbours vote again without the copies, as if
those shared a group: leaving their examples out would also drop the common, easy cases of a table of few values.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.schema import source_of_rows
from everyk.scoring.blocks import Block
from everyk.scoring.candidates import Candidates, main_candidates
from everyk.scoring.copies import copies
from everyk.scoring.findings import exactly, share_of
from everyk.scoring.intervals import ERROR
from everyk.scoring.pasts import earlier_rows
from everyk.scoring.revoting import without_voters
from everyk.scoring.runs import CACHED_BYTES, NotApplicable, Run, read_names, train_positions
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import format_score, score_unit

NOTICEABLE = 0.01
"""A score moves if it changes by more than its standard error, and than this: a point, or 1% of an error."""

Barred = Callable[[Array, Array], Array]
"""From examples' positions and their (m, depth) neighbours' along `train_row`: which of those may not vote."""


class ScoreWarning(NamedTuple):
    text: str
    instead: str = ""
    """The score to expect without the cause, such as `73.60% without the copies`, where that is known."""


def score_warnings(run: Run) -> list[ScoreWarning]:
    """The `leaks`, and the warnings that the run gave of its input."""
    return [*leak_warnings(run), *map(ScoreWarning, json.loads(run.result.attrs.get("warnings", "[]")))]


def warning_lines(run: Run) -> str:
    return "\n".join(" ".join(caution.text.splitlines()) for caution in score_warnings(run))


def leak_warnings(run: Run) -> list[ScoreWarning]:
    """The ways in which the answers may have reached the examples: by their identifiers, and by copies."""

    def find() -> list[ScoreWarning]:
        found: list[ScoreWarning] = []
        with suppress(NotApplicable):  # A selection may lack the nearest neighbours.
            found += _of_ids(run)
            if _has_neighbours(run):
                found += _of_test_rows(run) if run.evaluation == "test" else _of_copies(run, not found)
        return found

    return run.keep(("leaks", run.score), find) if run.labelled else []


def _of_test_rows(run: Run) -> Iterator[ScoreWarning]:
    """Exact copies always count, and near ones if they move the score further."""
    found = copies(run, run.near_or("auto"))
    exact, every = found.exact > 0, found.all > 0
    rest = _without_examples(run, exact) if exact.any() else main_candidates(run)
    count = int(exact.sum())
    if every.sum() > count and _moves(rest, wider := _without_examples(run, every)):
        rest, count = wider, int(every.sum())
    if count:
        score = _score(rest, "them") or "No score is left without them."
        yield ScoreWarning(
            f"{share_of(count, run, 'copies', 'copy')} a training row{exactly(int(exact.sum()), count)}. {score} "
            "Remove them, unless new data will repeat the training rows as often. The table leakage lists them.",
            _instead(rest, "the copies"),
        )


def _of_copies(run: Run, with_near: bool) -> Iterator[ScoreWarning]:
    found = copies(run, run.near_or("auto"))
    count = found.all if with_near else found.exact
    copied = count > 0
    by_class = run.target_kind == "classes" and run.score != "accuracy"
    shares = np.bincount(run.label, copied, len(run.sizes)) / run.sizes.clip(1) if by_class else copied.mean()
    if np.max(shares) < NOTICEABLE:  # Too few to move the score, so they are not worth a vote.
        return
    alone = count == len(run.read("nth"))
    rest = _without_voters(run, copied, alone, lambda at, voter: np.arange(voter.shape[1]) < count[at, None])
    if _moves(main_candidates(run), rest):
        counts = exactly(int(np.count_nonzero(found.exact)), int(copied.sum()))
        yield ScoreWarning(
            f"{share_of(int(copied.sum()), run, 'has', 'have')} a copy among the voters{counts}. "
            f"{_revoted(rest, alone)} Remove the copies or give them one --group, unless new data will repeat these "
            "rows as often. The table duplicates lists them.",
            _instead(rest, "the copies"),
        )


def _of_ids(run: Run) -> Iterator[ScoreWarning]:
    """Identifiers that repeat always count, unless there are groups. Two files may also number their rows alike."""
    tested = run.evaluation == "test"
    if not run.has("id") or (tested and not run.has("train_id")):
        return
    own, theirs = _id_codes(run)
    times = np.bincount(theirs, minlength=own.max() + 1)
    shared = earlier_rows(run, theirs, own) > 0 if run.has("train_time") else times[own] > (not tested)
    if not shared.any():
        return
    is_certain, score, rest = times.max() > 1 and not run.has("group"), "", None
    if _has_neighbours(run):
        count = np.empty(run.examples, np.int32)
        for rows, (neighbour,) in run.blocks("neighbour"):
            count[rows] = np.count_nonzero(theirs[train_positions(run, neighbour)] == own[rows, None], axis=1)
        alone = count == len(run.read("nth"))
        rest = _without_voters(run, count > 0, alone, lambda at, voter: theirs[voter] == own[at, None])
        score, is_certain = f" {_revoted(rest, alone)}", is_certain or _moves(main_candidates(run), rest)
    if is_certain:
        column = source_of_rows(run.result).get("id")
        remedy = f"--group {column!r}" if column else "them as --group too"
        yield ScoreWarning(
            f"{share_of(int(shared.sum()), run, 'shares its', 'share their')} id with a row that may vote.{score} "
            f"If rows with one id belong together, as a patient's visits do, give {remedy}.",
            _instead(rest, "votes from the same id"),
        )


def _id_codes(run: Run) -> tuple[Array, Array]:
    """Of the examples, and of the training rows. An empty identifier equals no other."""
    own, theirs = (pd.Series(read_names(run, name)) for name in ("id", "train_id" if run.has("train_id") else "id"))
    both = pd.concat([own, theirs] if own.dtype == theirs.dtype else [own.astype(str), theirs.astype(str)])
    codes = pd.factorize(both.where(both != ""))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange(np.count_nonzero(codes < 0))
    return codes[: len(own)], codes[len(own) :]


def _has_neighbours(run: Run) -> bool:
    return all(map(run.has, ("nth", "neighbour", "distance", "train_row", f"train_{run.truth_name}")))


def _without_examples(run: Run, dropped: Array) -> Candidates | None:
    return _amended(run, dropped, lambda name, block: block)


def _without_voters(run: Run, affected: Array, alone: Array, barred: Barred) -> Candidates | None:
    """The examples that would be `alone` are left out; and so are all `affected`, if they cannot vote again."""

    def answers(name: str, at: Array, dtype: np.dtype[Any]) -> Array:
        voter, distance = train_positions(run, run.read("neighbour", example=at)), run.read("distance", example=at)
        return without_voters(run, name, at, voter, distance, barred(at, voter)).reshape(len(at), -1).astype(dtype)

    def revoted(name: str, block: Block) -> Block:
        if not len(some := np.flatnonzero(affected[block.at])):
            return block
        values = block.values.copy()
        make = partial(answers, name, block.at[some], values.dtype)
        is_small = np.count_nonzero(affected) * values[0].nbytes <= CACHED_BYTES  # A score takes several passes.
        values[some] = run.keep((barred, name, block.at[0]), make) if is_small else make()
        return block._replace(values=values)

    return _without_examples(run, affected) if _cannot_revote(run) else _amended(run, alone, revoted)


def _cannot_revote(run: Run) -> bool:
    """Whether a rule was a function, or the score needs every class's share."""
    return bool(run.settings.get("own_rules")) or SCORES[run.score].needs_shares(len(run.classes))


def _amended(run: Run, dropped: Array, change: Callable[[str, Block], Block]) -> Candidates | None:
    """None if the remaining examples have no score."""

    def amend(name: str, block: Block) -> Block:
        return change(name, Block(*(each[~dropped[block.at]] for each in block)))

    rest = replace(main_candidates(run), amend=amend)
    return rest if np.count_nonzero(~dropped) > 1 and not np.isnan(_best(rest)) else None


def _best(candidates: Candidates) -> float:
    """The top score. It costs far less than its interval, and wavers less than the score to expect."""
    run = candidates.run
    sign = SCORES[run.score].scale.sign
    return run.keep(("best", candidates, run.score), lambda: sign * float((sign * candidates.scores(run.score)).max()))


def _moves(before: Candidates | None, after: Candidates | None) -> bool:
    if before is None or after is None:
        return before is not after and (before is None or not np.isnan(_best(before)))
    change, is_error = abs(_best(after) - _best(before)), SCORES[before.run.score].scale is ERROR
    if not change > NOTICEABLE * (_best(before) if is_error else 1):
        return False
    scores = before.intervals()
    low, high = scores[[scores.best]].interval()
    return bool(change > (high - low).item() / 4)


def _expected(rest: Candidates) -> str:
    return _figure(rest, rest.run.keep(("honest", rest, rest.run.score), rest.intervals().honest))


def _figure(rest: Candidates, value: float) -> str:
    row = {"score": rest.run.score, "value": value}
    return format_score(row, "value") + score_unit(row)


def _score(rest: Candidates | None, cause: str) -> str:
    if rest is None:
        return ""
    scores = rest.intervals()
    return (
        f"Without {cause}, the best is k={rest.k[scores.best]}, rule {rest.rule[scores.best]}, "
        f"{SCORES[rest.run.score].title} {_figure(rest, scores.estimate[scores.best])}; "
        f"expect {_expected(rest)}."
    )


def _revoted(rest: Candidates | None, alone: Array) -> str:
    if rest is None:
        return "The stored neighbours give no score without those votes; a sweep with a larger k may."
    if _cannot_revote(rest.run):
        return _score(rest, "those examples")
    left_out = f" That leaves out the {alone.sum():,} that have no other stored neighbour." * bool(alone.any())
    return _score(rest, "those votes") + left_out


def _instead(rest: Candidates | None, cause: str) -> str:
    return "" if rest is None else f"{_expected(rest)} without {cause}"
