"""Runs on the same examples, ranked by paired differences."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.scoring.candidates import Candidates, main_candidates, parts_of
from everyk.scoring.differences import every_difference, tested_alike
from everyk.scoring.residuals import absolute
from everyk.scoring.runs import (
    Named,
    Run,
    differing_settings,
    flatten_results,
    moved_to_end,
    number_repeats,
    read_names,
)
from everyk.scoring.warnings import warning_lines


def compare(
    *results: xr.Dataset | Iterable[xr.Dataset] | Named, k: Any = None, score: str | None = None, positive: Any = None
) -> pd.DataFrame:
    """Sweeps and bagging runs, each at its own best k and rule, best first. The score defaults to the runs' own.

    `difference`, its interval, `wins` and `losses` are against the best run. The same runs on several data sets are
    ranked on each, and `mean_rank` is over them.

    Parameters
    ----------
    *results : xarray.Dataset, iterables of them, or a dict
        Two or more results of `sweep` or `bag` on the same examples, or the same runs on several data sets. A dict
        maps each run's name to its result, or to its results on several data sets. Other runs are named by what tells
        them apart.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each run: `run`, `rank`, `rule`, `k`, `value`, `honest`, `difference` with `low` and `high`, `wins`,
        `losses` and `mean_rank`. `settings` has every setting in which the runs differ, `tested_alike` says whether the
        same rows could vote as in the best run, and `warnings` why a score may mislead.

    Examples
    --------
    >>> import everyk
    >>> results = [everyk.sweep("uci:iris", k=3, metric=metric) for metric in ("euclidean", "manhattan")]
    >>> sorted(everyk.compare(results).run)
    ['metric=euclidean', 'metric=manhattan']
    >>> sorted(everyk.compare({"straight": results[0], "city": results[1]}).run)
    ['city', 'straight']
    """
    judged = [run for run in (Run(each) for part in results for each in flatten_results(part)) if run.scored]
    if len(judged) < 2:
        raise EverykError("A comparison needs two or more results of sweep or bag. Give more stores.")
    if len({run.target_kind for run in judged}) > 1:
        raise EverykError("A regression cannot be compared with runs on classes. Give the stores of one kind.")
    score, positive = score or _agreed(judged, "score"), _agreed(judged, "positive") if positive is None else positive
    fields: list[list[Run]] = []
    for run in (Run(each.result, k, score, positive) for each in judged):
        if (field := next((field for field in fields if _difference(field[0], run) is None), None)) is None:
            fields.append(field := [])
        field.append(run)
    names = [_names(field) for field in fields]
    for field, own in zip(fields[1:], names[1:], strict=True):
        if len(own) < 2 or set(own) != set(names[0]):
            one, other = fields[0][0], field[0]
            raise EverykError(
                f"The runs {one.dataset} ({one.study}) and {other.dataset} ({other.study}) cannot be paired: "
                f"{_difference(one, other)}. Give runs on the same examples, or the same runs on several data sets."
            )
    titles = number_repeats([", ".join(dict.fromkeys(run.dataset for run in field)) for field in fields])
    frames = []
    for title, field, own in zip(titles, fields, names, strict=True):
        frame = pd.DataFrame(_rows(field, own)).sort_values("rank", kind="stable")
        frames.append(frame.assign(examples=title))
    frame = pd.concat(frames, ignore_index=True)
    frame["mean_rank"] = frame.groupby("run")["rank"].transform("mean")
    return moved_to_end(frame, "tested_alike", "warnings")


def best_of(results: list[xr.Dataset], score: str | None, positive: Any) -> xr.Dataset:
    """The one that `compare` ranks first. All must have been tested on the same examples, and in the same way."""
    runs = [Run(each) for each in results]
    score, positive = score or _agreed(runs, "score"), _agreed(runs, "positive") if positive is None else positive
    one, *others = runs = [Run(each, None, score, positive) for each in results]
    for other in others:
        alike = one.target_kind == other.target_kind and tested_alike(one, other)
        if why := _difference(one, other) or "they were not tested in the same way" * (not alike):
            raise EverykError(
                f"Neither of the runs {one.dataset} ({one.study}) and {other.dataset} ({other.study}) is the better: "
                f"{why}. Give --from one store."
            )
    fields = [main_candidates(run).intervals() for run in runs]
    return results[int(fields[0].merit(np.array([each.estimate[each.best] for each in fields])).argmax())]


def _agreed(runs: list[Run], setting: str) -> Any:
    values = sorted({run.settings[setting] for run in runs} - {None})
    if len(values) > 1:
        raise EverykError(f"The runs differ in their {setting}: {', '.join(values)}. Choose one with --{setting}.")
    return next(iter(values), None)


def _difference(one: Run, other: Run) -> str | None:
    """How two runs' examples differ, if they do. Their features may, as between two embeddings."""
    if one.examples != other.examples:
        return f"they have {one.examples:,} and {other.examples:,} examples"
    for name, what in (
        ("example", "row numbers"),
        ("class_name", "classes"),
        ("label", "labels"),
        ("target", "targets"),
        ("id", "identifiers"),
    ):
        if one.has(name) and other.has(name):
            ours, theirs = pd.Series(read_names(one, name)), pd.Series(read_names(other, name))
            if ours.dtype.kind != theirs.dtype.kind:
                ours, theirs = ours.astype(str), theirs.astype(str)
            if len(ours) != len(theirs) or (ours != theirs).any():
                return f"their examples' {what} differ"
    return None


def _names(runs: list[Run]) -> list[str]:
    """As few of these as tell the runs apart."""
    stores = [PurePath(run.result.encoding.get("source", "")).stem for run in runs]
    names = [""] * len(runs)
    for words in ([run.study for run in runs], [run.dataset for run in runs], None, stores, every_difference(runs)):
        more = words or _own_settings(runs, names)
        longer = [f"{name} {word}".strip() for name, word in zip(names, more, strict=True)]
        if len(set(longer)) > len(set(names)):
            names = longer
    return number_repeats([name or run.study for name, run in zip(names, runs, strict=True)])


def _own_settings(runs: list[Run], names: list[str]) -> list[str]:
    """How each run differs from those that have its name."""
    namesakes = {name: [run for run, other in zip(runs, names, strict=True) if other == name] for name in names}
    return [
        differing_settings(namesakes[name])[namesakes[name].index(run)] for run, name in zip(runs, names, strict=True)
    ]


def _rows(runs: list[Run], names: list[str]) -> Iterator[dict[str, Any]]:
    parts = parts_of(next((run for run in runs if run.has("group")), runs[0]))
    for run in runs:
        run.keep("parts", lambda: parts)
    candidate_sets = [main_candidates(run) for run in runs]
    # Only bagging's fused rules take part; its single classifier would repeat a plain sweep.
    entered = [np.flatnonzero((each.rule != "single") | (each.rule == "single").all()) for each in candidate_sets]
    fields = [each.intervals()[at] for each, at in zip(candidate_sets, entered, strict=True)]
    picks = [int(at[field.best]) for at, field in zip(entered, fields, strict=True)]
    bests = [field[[field.best]] for field in fields]
    ranks = (
        pd.Series(bests[0].merit(np.concatenate([best.estimate for best in bests]))).rank(ascending=False).to_numpy()
    )
    top = int(ranks.argmin())
    to_beat = _success(candidate_sets[top], picks[top])
    for at, (run, candidates, settings) in enumerate(zip(runs, candidate_sets, every_difference(runs), strict=True)):
        behind = bests[at] - bests[at] if at == top else bests[at].against(bests[top])
        right, (low, high) = _success(candidates, picks[at]), behind.span()
        yield {
            "dataset": run.dataset,
            "run": names[at],
            "rank": ranks[at],
            "rule": str(candidates.rule[picks[at]]),
            "k": candidates.k[picks[at]],
            "score": run.score,
            "value": bests[at].estimate.item(),
            "honest": fields[at].honest(),
            "difference": behind.estimate.item(),
            "low": low.item(),
            "high": high.item(),
            "wins": np.count_nonzero(right > to_beat),
            "losses": np.count_nonzero(right < to_beat),
            "settings": f"{settings} train_size={candidates.about['train_size']}".strip()
            if candidates.about
            else settings,
            "study": run.study,
            "tested_alike": tested_alike(run, runs[top]),
            "warnings": warning_lines(run),
        }


def _success(candidates: Candidates, candidate: int) -> Array:
    """For each example, the share of its tests in which it was right; NaN if it had none. In regression, -|error|."""
    if candidates.run.target_kind == "numbers":
        return -np.concatenate([absolute(block)[:, candidate] for block in candidates.blocks("estimate")])
    right, tests = np.zeros((2, len(candidates.run.label)), np.float32)
    for at, label, predicted in candidates.blocks():
        right[at] += predicted[:, candidate] == label
        tests[at] += 1
    return np.asarray(right / np.where(tests, tests, np.nan))
