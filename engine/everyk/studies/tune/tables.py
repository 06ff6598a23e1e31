"""What a tuning chose, how good that is beside other models, and what each column is worth."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.errors import EverykError
from everyk.options.studies import Voting, can_write_weights, weights_option, weights_text
from everyk.scoring.candidates import Candidates
from everyk.scoring.intervals import Intervals
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table

WITHOUT = "without "
_TARGETS = ("classes", "numbers")


def tuning(results: Results, *, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The nested estimate of the tuned kNN, beside those of the default kNN and the peers on the same folds.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `tune`. Those of other studies are skipped.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each `model`: `blend`, `winner` (the best single space), `default` and the peers. It has the `value`
        with `value_low` and `value_high`, and the paired `difference` from the blend with `low` and `high`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="minmax", metric="manhattan", folds=2, peers="none", leave_out="none")
    >>> everyk.tables.tuning(result).model.tolist()
    ['blend', 'winner', 'default']
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        names = [name for name in _models(run) if not name.startswith(WITHOUT)]
        intervals = _intervals(run, ["blend", *names])
        behind, own = intervals[1:] - intervals[:1], intervals[1:]
        yield {
            "model": names,
            "score": run.score,
            "value": own.estimate,
            **dict(zip(("value_low", "value_high"), own.interval(), strict=True)),
            "difference": behind.estimate,
            **dict(zip(("low", "high"), behind.span(), strict=True)),
        }

    return gather_table(as_runs(results, None, score, positive), "tune", rows, _TARGETS)


def features(results: Results, *, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """What each column adds or costs: the default kNN with all columns, against the same without that one.

    Both meet the same outer folds, so the difference is paired. Of two columns that say the same, neither adds.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `tune`. Those of other studies are skipped.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each `column`, the most useful first: the score `without` it, the `difference` that it makes with
        `low` and `high`, the `verdict` of that interval (`adds`, `costs` or `not clear`), and its mean `weight` in
        the blend. A positive difference is always a gain: under an error, it is the error saved.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="minmax", metric="manhattan", folds=2, peers="none")
    >>> sorted(everyk.tables.features(result).column)
    ['petallength', 'petalwidth', 'sepallength', 'sepalwidth']
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        if not (models := [name for name in _models(run) if name.startswith(WITHOUT)]):
            raise NotApplicable(
                f"The tuning of {run.dataset} left no column out. Run it with --leave-out 'all', or with names."
            )
        intervals, names = _intervals(run, ["default", *models]), [name.removeprefix(WITHOUT) for name in models]
        gain, weight = intervals[:1] - intervals[1:], _weights(run)
        span, sign = np.array(gain.span()), gain.scale.sign
        ends, (low, high) = gain.merit(span), np.sort(sign * span, axis=0)
        frame = {
            "column": names,
            "score": run.score,
            "without": intervals.estimate[1:],
            "difference": sign * gain.estimate,
            "low": low,
            "high": high,
            "verdict": np.select([ends.min(axis=0) > 0, ends.max(axis=0) < 0], ["adds", "costs"], "not clear"),
            "weight": [weight[name] for name in names],
        }
        order = np.lexsort((-np.array(frame["weight"]), -gain.merit(gain.estimate)))
        yield dict(pd.DataFrame(frame).iloc[order].reset_index(drop=True))

    return gather_table(as_runs(results, None, score, positive), "tune", rows, _TARGETS)


def spaces(results: Results) -> pd.DataFrame:
    """Every space that the search on all rows tried, best first, each at its best k and rule.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `tune`. Those of other studies are skipped.

    Returns
    -------
    DataFrame
        A row for each: `place`, `scale`, `missing`, `metric`, `weighting`, the `columns` that count, `k`, `rule`,
        whether it is `blended` or was `dropped` early, and its `options` as flags. `loss` ranked them, and so flatters.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="minmax", metric="manhattan", folds=2, peers="none", leave_out="none")
    >>> everyk.tables.spaces(result).place.tolist()
    [1, 2, 3, 4, 5, 6]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        order = np.argsort(run.read("place"))
        yield {
            **{name: run.read(name)[order] for name in ("place", "scale", "missing", "metric", "weighting")},
            "columns": np.count_nonzero(run.read("weight"), axis=1)[order],
            "k": run.read("best_k")[order],
            "rule": run.rules[run.read("best_rule")[order]],
            **{name: run.read(name)[order] for name in ("loss", "blended", "dropped")},
            "options": [_flags(_options(run, space)) for space in order],
        }

    return gather_table(as_runs(results), "tune", rows, _TARGETS)


def winner(result: Results) -> dict[str, Any]:
    """The best single space of a tuning, with its k and rule, as keyword options for `everyk.predict`.

    Its weights have seen the targets, so a sweep of the same rows under them flatters. `tuning` has its fair estimate.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `tune`.

    Returns
    -------
    dict
        `metric`, `scale`, `k` and `rule`; and `weights`, `missing` and others where they are not the defaults.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="minmax", metric="manhattan", folds=2, peers="none", leave_out="none")
    >>> X, y = everyk.load("uci:iris")
    >>> everyk.predict((X, y), X[:1], **everyk.tables.winner(result)).predicted.tolist()
    ['Iris-setosa']
    """
    run, *others = as_runs(result)
    if others or run.kind != "tune":
        raise EverykError("A winner needs one result of tune. Pass such a result.")
    return _options(run, int(run.read("place").argmin()))


def members(run: Run) -> list[dict[str, Any]]:
    """The options in which the members of the blend differ, for each of them, the winner first."""
    order = np.argsort(run.read("place"))
    return [_chosen(run, space) for space in order[run.read("blended")[order]]]


def of_tune(run: Run) -> Iterator[Candidates]:
    """Only the blend stands for a tuning among other runs. It has the winner's k."""
    k = run.read("best_k")[[run.read("place").argmin()]]
    yield Candidates(run, [{"model": [_models(run).index("blend")]}], k, np.array(["blend"]), {})


def _models(run: Run) -> list[str]:
    if not run.has("model"):
        raise NotApplicable("An estimator's tuning has no outer folds, and so no estimate. `everyk.tune` makes one.")
    return [str(name) for name in run.read("model").tolist()]


def _intervals(run: Run, models: list[str]) -> Intervals:
    place = {name: at for at, name in enumerate(_models(run))}
    if lacking := [name for name in models if name not in place]:
        raise NotApplicable(f"The table needs the model {lacking[0]!r}. Keep it for {run.dataset}.")
    where = [{"model": [place[name] for name in models]}]
    return Candidates(run, where, np.zeros(len(models)), np.array(models, object), {}).intervals()


def _weights(run: Run) -> dict[str, float]:
    """Each feature's mean weight in the blend, whose members' largest weights count as 1."""
    weight, names = run.read("weight")[run.read("blended")], run.read("column").tolist()
    mean = pd.Series((weight / weight.max(axis=1, keepdims=True)).mean(axis=0), names)
    vectors = mean.groupby(mean.index.str.replace(r"\[\d+\]$", "", regex=True)).mean()
    return {str(name): float(value) for name, value in (*vectors.items(), *mean.items())}


def _chosen(run: Run, space: int) -> dict[str, Any]:
    own = {name: str(run.read(name)[space]) for name in ("metric", "scale", "missing")}
    return own | {
        "weights": weights_option(run.read("column").tolist(), run.read("weight")[space].tolist()) or None,
        "empty_rows": "keep" if own["metric"] in ("cosine", "correlation") else "refuse",
        "k": int(run.read("best_k")[space]),
        "rule": str(run.rules[run.read("best_rule")[space]]),
    }


def _options(run: Run, space: int) -> dict[str, Any]:
    """All that a prediction needs: the space's own options and the tuning's, without those at their defaults."""
    chosen, fields = _chosen(run, space), Voting.model_fields
    options = chosen | {name: value for name, value in run.settings.items() if name in fields.keys() - chosen.keys()}
    idle = {"seed": options["vote_ties"] != "random", "p": options["metric"] != "minkowski"}
    idle |= {name: True for name in fields.keys() - {"metric"} if options[name] == fields[name].default}
    return {name: value for name, value in options.items() if not idle.get(name)}


def _flags(options: dict[str, Any]) -> str:
    """For a POSIX shell; or as Python's keywords, if no flag can carry the columns' names."""
    if not can_write_weights(options.get("weights", {})):
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
    texts = {name: weights_text(value) if name == "weights" else str(value) for name, value in options.items()}
    return shlex.join(word for name, text in texts.items() for word in (f"--{name.replace('_', '-')}", text))
