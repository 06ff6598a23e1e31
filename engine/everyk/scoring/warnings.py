"""Warnings that a run's score may mislead, each with the score that the run would have without the cause.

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
from everyk.errors import option, with_flags
from everyk.schema import source_of_rows
from everyk.scoring.candidates import Candidates, main_candidates
from everyk.scoring.copies import count_copies
from everyk.scoring.findings import count_of_examples, exact_and_near
from everyk.scoring.intervals import ERROR
from everyk.scoring.revoting import vote_without
from everyk.scoring.runs import CACHED_BYTES, NotApplicable, Run, count_earlier_rows, read_names, train_positions
from everyk.scoring.scores import SCORES, Block
from everyk.scoring.wording import format_score, score_unit

NOTICEABLE = 0.01
"""A change of score counts if it exceeds the score's standard error, and this: one point, or 1% of an error."""

Barred = Callable[[Array, Array], Array]
"""Takes examples' positions and their (m, depth) neighbours along `train_row`. Says which of those may not vote."""


class ScoreWarning(NamedTuple):
    text: str
    instead: str = ""
    """The score to expect without the cause, such as `73.60% without the copies`, where that is known."""


def score_warnings(run: Run) -> list[ScoreWarning]:
    """Return the warnings for a table or a report: those of leaks, and those that the run gave of its input."""
    leaks = [warning._replace(text=with_flags(warning.text)) for warning in leak_warnings(run)]
    return [*leaks, *map(ScoreWarning, json.loads(run.result.attrs["warnings"]))]


def warning_lines(run: Run) -> str:
    """Return the `score_warnings` as one cell of a table, with a line for each."""
    return "\n".join(" ".join(warning.text.splitlines()) for warning in score_warnings(run))


def leak_warnings(run: Run) -> list[ScoreWarning]:
    """Warn of the ways in which the answers may have reached the examples: by shared identifiers, and by copies.

    The texts name options with `option`, so that the logger can spell them for its reader.
    """

    def find() -> list[ScoreWarning]:
        warnings: list[ScoreWarning] = []
        with suppress(NotApplicable):  # A selection may lack the nearest neighbours.
            warnings += _shared_ids(run)
            if _has_neighbours(run) and run.evaluation == "test":
                warnings += _copied_test_rows(run)
            elif _has_neighbours(run):
                warnings += _copies_among_voters(run, with_near=not warnings)
        return warnings

    return run.cached(("leaks", run.score), find) if run.labelled else []


def _copied_test_rows(run: Run) -> Iterator[ScoreWarning]:
    """Exact copies always count, and near ones if they change the score further."""
    copies = count_copies(run, run.near_or("auto"))
    has_exact, has_any = copies.exact > 0, copies.all > 0
    cleaned = _without_examples(run, has_exact) if has_exact.any() else main_candidates(run)
    count = exact = int(has_exact.sum())
    if has_any.sum() > exact:
        without_any = _without_examples(run, has_any)
        if _score_changes(cleaned, without_any):
            cleaned, count = without_any, int(has_any.sum())
    if count:
        score = "No score is left without them." if cleaned is None else _best_without(cleaned, "them")
        yield ScoreWarning(
            f"{count_of_examples(count, run, 'copies', 'copy')} a training row{exact_and_near(exact, count)}. {score} "
            "Remove them, unless new data will repeat the training rows as often. The table leakage lists them.",
            _expected_without(cleaned, "the copies"),
        )


def _copies_among_voters(run: Run, with_near: bool) -> Iterator[ScoreWarning]:
    copies = count_copies(run, run.near_or("auto"))
    count = copies.all if with_near else copies.exact
    has_copy = count > 0
    by_class = run.target_kind == "classes" and run.score != "accuracy"
    fractions = np.bincount(run.label, has_copy, len(run.sizes)) / run.sizes.clip(1) if by_class else has_copy.mean()
    if np.max(fractions) < NOTICEABLE:  # Too few to change the score, so they are not worth a vote.
        return
    voterless = count == len(run.read("nth"))
    cleaned = _without_voters(run, has_copy, voterless, lambda at, voter: np.arange(voter.shape[1]) < count[at, None])
    if _score_changes(main_candidates(run), cleaned):
        counts = exact_and_near(int(np.count_nonzero(copies.exact)), int(has_copy.sum()))
        yield ScoreWarning(
            f"{count_of_examples(int(has_copy.sum()), run, 'has', 'have')} a copy among the voters{counts}. "
            f"{_best_without_votes(cleaned, voterless)} Remove the copies or give them one {option('group')}, unless "
            "new data will repeat these rows as often. The table duplicates lists them.",
            _expected_without(cleaned, "the copies"),
        )


def _shared_ids(run: Run) -> Iterator[ScoreWarning]:
    """Identifiers that repeat among the training rows always count, unless there are groups.

    Otherwise they count only if they change the score, since two files may merely number their rows alike.
    """
    has_test_set = run.evaluation == "test"
    if not run.has("id") or (has_test_set and not run.has("train_id")):
        return
    code, train_code = _id_codes(run)
    occurrences = np.bincount(train_code, minlength=code.max() + 1)
    if run.has("train_time"):
        is_shared = count_earlier_rows(run, train_code, code) > 0
    else:  # Without a test set, the example itself is one of the training rows.
        is_shared = occurrences[code] > (0 if has_test_set else 1)
    if not is_shared.any():
        return
    is_leak, score, cleaned = occurrences.max() > 1 and not run.has("group"), "", None
    if _has_neighbours(run):
        count = np.empty(run.examples, np.int32)
        for rows, (neighbour,) in run.blocks("neighbour"):
            count[rows] = np.count_nonzero(train_code[train_positions(run, neighbour)] == code[rows, None], axis=1)
        voterless = count == len(run.read("nth"))
        cleaned = _without_voters(run, count > 0, voterless, lambda at, voter: train_code[voter] == code[at, None])
        score = f" {_best_without_votes(cleaned, voterless)}"
        is_leak = is_leak or _score_changes(main_candidates(run), cleaned)
    if is_leak:
        column = source_of_rows(run.result).get("id")
        remedy = option("group", column) if column else f"them as {option('group')} too"
        subject = count_of_examples(int(is_shared.sum()), run, "shares its", "share their")
        yield ScoreWarning(
            f"{subject} id with a row that may vote.{score} "
            f"If rows with one id belong together, as a patient's visits do, give {remedy}.",
            _expected_without(cleaned, "votes from the same id"),
        )


def _id_codes(run: Run) -> tuple[Array, Array]:
    """Number the identifiers of the examples and of the training rows. An empty identifier equals no other."""
    ids, train_ids = (pd.Series(read_names(run, name)) for name in ("id", "train_id" if run.has("train_id") else "id"))
    both = pd.concat([ids, train_ids] if ids.dtype == train_ids.dtype else [ids.astype(str), train_ids.astype(str)])
    codes = pd.factorize(both.where(both != ""))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange(np.count_nonzero(codes < 0))
    return codes[: len(ids)], codes[len(ids) :]


def _has_neighbours(run: Run) -> bool:
    return all(map(run.has, ("nth", "neighbour", "distance", "train_row", f"train_{run.truth_name}")))


def _without_examples(
    run: Run, dropped: Array, change: Callable[[str, Block], Block] = lambda name, block: block
) -> Candidates | None:
    """Return the run's candidates without the `dropped` examples, or None if the others have no score.

    `change` may alter the answers of those that remain.
    """

    def amend(name: str, block: Block) -> Block:
        return change(name, Block(*(each[~dropped[block.at]] for each in block)))

    cleaned = replace(main_candidates(run), amend=amend)
    return cleaned if np.count_nonzero(~dropped) > 1 and not np.isnan(_top_score(cleaned)) else None


def _without_voters(run: Run, affected: Array, voterless: Array, barred: Barred) -> Candidates | None:
    """Return the run's candidates after the `affected` examples have voted again without their `barred` neighbours.

    The `voterless` examples, which have no other neighbour, are left out. So are all affected, if they cannot vote.
    """
    if _cannot_vote_again(run):
        return _without_examples(run, affected)

    def answers(name: str, at: Array, dtype: np.dtype[Any]) -> Array:
        voter, distance = train_positions(run, run.read("neighbour", example=at)), run.read("distance", example=at)
        return vote_without(run, name, at, voter, distance, barred(at, voter)).reshape(len(at), -1).astype(dtype)

    def with_new_votes(name: str, block: Block) -> Block:
        if not len(rows := np.flatnonzero(affected[block.at])):
            return block
        values = block.values.copy()
        compute = partial(answers, name, block.at[rows], values.dtype)
        is_small = np.count_nonzero(affected) * values[0].nbytes <= CACHED_BYTES  # A score takes several passes.
        values[rows] = run.cached((barred, name, block.at[0]), compute) if is_small else compute()
        return block._replace(values=values)

    return _without_examples(run, voterless, with_new_votes)


def _cannot_vote_again(run: Run) -> bool:
    """A rule that was a function is not stored, and a score of all vote fractions would ignore the new votes."""
    return bool(run.settings.get("own_rules")) or SCORES[run.score].needs_all_fractions(len(run.classes))


def _top_score(candidates: Candidates) -> float:
    """Return the best candidate's score. It costs far less than an interval, and wavers less than `honest`."""
    run = candidates.run
    sign = SCORES[run.score].scale.sign
    return run.cached(
        ("best", candidates, run.score), lambda: sign * float((sign * candidates.scores(run.score)).max())
    )


def _score_changes(before: Candidates | None, after: Candidates | None) -> bool:
    """Say whether the best score changes noticeably. It also does if only one side has a score."""
    if before is None:
        return after is not None
    if after is None:
        return not np.isnan(_top_score(before))
    change, is_error = abs(_top_score(after) - _top_score(before)), SCORES[before.run.score].scale is ERROR
    if not change > NOTICEABLE * (_top_score(before) if is_error else 1):
        return False
    scores = before.intervals()
    low, high = scores[[scores.best]].interval()
    return bool(change > (high - low).item() / 4)  # A 95% interval is four standard errors wide.


def _best_without(cleaned: Candidates, cause: str) -> str:
    scores = cleaned.intervals()
    return (
        f"Without {cause}, the best is k={cleaned.k[scores.best]}, rule {cleaned.rule[scores.best]}, "
        f"{SCORES[cleaned.run.score].title} {_with_unit(cleaned.run, scores.estimate[scores.best])}; "
        f"expect {_expected(cleaned)}."
    )


def _best_without_votes(cleaned: Candidates | None, voterless: Array) -> str:
    if cleaned is None:
        return "The stored neighbours give no score without those votes; a sweep with a larger k may."
    if _cannot_vote_again(cleaned.run):
        return _best_without(cleaned, "those examples")
    left_out = f" That leaves out the {voterless.sum():,} that have no other stored neighbour." * bool(voterless.any())
    return _best_without(cleaned, "those votes") + left_out


def _expected_without(cleaned: Candidates | None, cause: str) -> str:
    return "" if cleaned is None else f"{_expected(cleaned)} without {cause}"


def _expected(cleaned: Candidates) -> str:
    run = cleaned.run
    return _with_unit(run, run.cached(("honest", cleaned, run.score), cleaned.intervals().honest))


def _with_unit(run: Run, value: float) -> str:
    row = {"score": run.score, "value": value}
    return format_score(row, "value") + score_unit(row)
