"""Predicting a new batch with the settings that a sweep recommends, and explaining those predictions."""

import logging
from collections.abc import Callable
from typing import Any, cast

import pandas as pd
import xarray as xr

from everyk.data.readers.memory import to_pandas
from everyk.errors import EverykError
from everyk.execution.execution import execute
from everyk.execution.schedulers import Progress
from everyk.options.annotations import ByClass, ByColumn, Column, Location, PerRow, Several
from everyk.options.base import refuse_unknown
from everyk.options.choices import RULES
from everyk.options.own_rules import OwnRule
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.signatures import given, takes_options
from everyk.schema import kind_of
from everyk.scoring.recommendation import choose_best
from everyk.studies.base.request import Request
from everyk.studies.predict import Assurance, Prediction
from everyk.studies.predict.answer_columns import answer_frame, check_assurance
from everyk.studies.predict.blending import member_settings
from everyk.studies.predict.explanations import explanation
from everyk.studies.predict.from_result import Runs, check_same_rows, choose_run, inherit_options
from everyk.studies.predict.predictor import Predictor

log = logging.getLogger("everyk")


@takes_options(Prediction, Assurance, Reading, Running)
def predict(
    train: Any,
    new: Any,
    *,
    from_: Runs | None = None,
    k: int | None = None,
    rule: str | Callable[[Any], Any] | None = None,
    calibrate: bool | None = False,
    coverage: float | None = None,
    novelty: bool | None = False,
    top: int | None = None,
    metric: str | None = None,
    p: float | None = None,
    scale: str | None = None,
    weights: ByColumn | None = None,
    missing: str | None = None,
    empty_rows: str | None = None,
    ties: str | None = None,
    seed: int | None = None,
    vote_ties: str | None = None,
    class_weight: str | None = None,
    temperature: float | None = None,
    threshold: float | None = None,
    score: str | None = None,
    positive: Any = None,
    target: Column | None = None,
    task: str | None = None,
    labels: Location | None = None,
    test_labels: Location | None = None,
    relabel: ByClass | None = None,
    group: PerRow = None,
    id: PerRow = None,
    time: PerRow = None,
    fold_column: PerRow = None,
    drop: Several | None = None,
    nominal: Several | None = None,
    numeric: Several | None = None,
    na_values: Several | None = None,
    keep_values: Several | None = None,
    encoding: str | None = None,
    test_encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    header: str | bool | None = None,
    sheet: str | int | None = None,
    array: str | None = None,
    device: str | None = "cpu",
    workers: int | None = None,
    processes: bool | None = False,
    scheduler: Location | None = None,
    timeout: float | None = 30,
    memory: str | float | None = None,
    block: int | None = None,
    scratch: Location | None = None,
    overwrite: bool | None = False,
    dry_run: bool | None = False,
) -> pd.DataFrame:
    """Predict the classes or numbers of new rows. Without `from_` or `k`, a sweep runs first, to choose k and the rule.

    Parameters
    ----------
    train : (X, y), DataFrame or path
        The n training rows with their targets, as `sweep` takes them.
    new : DataFrame, array of shape (m, d), or path
        The rows to predict.
    from_ : xarray.Dataset, several of them, or path, optional
        A sweep of `train`; of several, or of a folder, the best. An option that is left out takes its value from that
        sweep, and so do k and the rule, as it recommends them. Without one, the defaults are those of `sweep`.
        Or a result of `tune`, whose blend then predicts; an option that is given holds for all its members.

    Returns
    -------
    DataFrame
        m rows, with `example`, any `id`, `predicted`, `p_CLASS` (each class's share of the vote, or with `calibrate`
        its probability) and `distance` (to the nearest training row). In regression, `predicted` is the estimate, and
        there are no shares. `coverage` adds `set`, a list of classes, or `low` and `high`. It, `calibrate` and
        `novelty` add `novelty`. `top` puts `top1`, `p_top1`, `top2` and so on in place of `p_CLASS`. The index counts
        from 0, whatever that of `new` is.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> everyk.predict((X[::2], y[::2]), X[1::50], k=3).predicted.tolist()
    ['Iris-setosa', 'Iris-versicolor', 'Iris-virginica']
    >>> everyk.predict((X[::2], y[::2]), X[1:2], k=3, coverage=0.9).set.tolist()
    [['Iris-setosa']]
    """
    options = given(locals(), "train", "new")
    chosen = predictor(train, new, options)
    answers: Any = chosen.answers() if chosen.running.dry_run else answer_frame(chosen, Assurance.parse(options))
    return cast(pd.DataFrame, answers)


@takes_options(Prediction, Reading, Running)
def explain(
    train: Any,
    new: Any,
    *,
    from_: Runs | None = None,
    k: int | None = None,
    rule: str | Callable[[Any], Any] | None = None,
    metric: str | None = None,
    p: float | None = None,
    scale: str | None = None,
    weights: ByColumn | None = None,
    missing: str | None = None,
    empty_rows: str | None = None,
    ties: str | None = None,
    seed: int | None = None,
    vote_ties: str | None = None,
    class_weight: str | None = None,
    temperature: float | None = None,
    threshold: float | None = None,
    score: str | None = None,
    positive: Any = None,
    target: Column | None = None,
    task: str | None = None,
    labels: Location | None = None,
    test_labels: Location | None = None,
    relabel: ByClass | None = None,
    group: PerRow = None,
    id: PerRow = None,
    time: PerRow = None,
    fold_column: PerRow = None,
    drop: Several | None = None,
    nominal: Several | None = None,
    numeric: Several | None = None,
    na_values: Several | None = None,
    keep_values: Several | None = None,
    encoding: str | None = None,
    test_encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    header: str | bool | None = None,
    sheet: str | int | None = None,
    array: str | None = None,
    device: str | None = "cpu",
    workers: int | None = None,
    processes: bool | None = False,
    scheduler: Location | None = None,
    timeout: float | None = 30,
    memory: str | float | None = None,
    block: int | None = None,
    scratch: Location | None = None,
    overwrite: bool | None = False,
    dry_run: bool | None = False,
) -> pd.DataFrame:
    """The training rows that vote for each new row when `predict` gets the same arguments.

    Parameters
    ----------
    train, new, from_
        As for `predict`.

    Returns
    -------
    DataFrame
        A line for each new row and voter, nearest first: `example` and any `id` of the new row; the voter's row number
        `neighbour`, any `neighbour_id`, and its `label`, or in regression its `target`; `distance`; `weight`, its
        share of the vote; and `differs`, the three columns in which the two differ most, with both values.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> everyk.explain((X[::2], y[::2]), X[1:2], k=1).differs[0]
    'petalwidth: 0.2 vs 0.1; sepallength: 4.9 vs 4.8'
    """
    chosen = predictor(train, new, given(locals(), "train", "new"))
    lines: Any = chosen.answers() if chosen.running.dry_run else explanation(chosen)
    return cast(pd.DataFrame, lines)


def predictor(train: Any, new: Any, options: dict[str, Any], progress: Progress | None = None) -> Predictor:
    """Read both sets of rows, and settle k and the rule. `options` are those that were given, with `from_`."""
    refuse_unknown(options, Prediction, Assurance, Reading, Running, also=("from_",))
    X, y = map(to_pandas, train if isinstance(train, tuple) else (train, None))
    running, asked, wanted = Running.parse(options), Prediction.parse(options), Assurance.parse(options)
    sweep = choose_run(options["from_"], X, asked) if "from_" in options else None
    options = {name: value for name, value in options.items() if name not in ("from_", "k", "rule", *dict(wanted))}
    options |= {} if sweep is None else inherit_options(sweep, X, y, options)
    # The batch is read first, so that a fault in it is found before any search.
    data, settings = Request("sweep", X, options, y, new).study_data(unlabelled_test=True)
    check_assurance(wanted, data.train)
    if data.train.id is not None and data.evaluated.id is None:
        log.info("The batch has no identifiers, so its rows go by number. --test-labels takes a table of them.")
    if sweep is None and asked.k is None and not running.dry_run:
        own = {"rules": asked.rule, "test_labels": None} | ({"id": None} if data.train.id is None else {})
        sweep = execute([(Request("sweep", X, options | own, y).ready(), None)], running, progress)[0]
    k, rule = asked.k or 1, asked.rule or "majority"
    if sweep is not None:
        check_same_rows(sweep, data.train, wanted.needs_record)
        if kind_of(sweep) == "tune":
            members = member_settings(sweep, settings, {name: getattr(asked, name) for name in asked.model_fields_set})
            log.info(
                "Predicting with %s.", f"a blend of {len(members)} spaces" if members[1:] else "the tuning's winner"
            )
            return Predictor([(data, own) for own in members], running, progress).on(data.train, data.evaluated)
        k, rule = _recommended(sweep, asked, options.get("score"), settings.positive)
    log.info("Predicting with k=%d and the rule %s.", k, rule)
    return Predictor([(data, settings.model_copy(update={"k": (k,), "rules": (rule,)}))], running, progress)


def _recommended(sweep: xr.Dataset, asked: Prediction, score: str | None, positive: str | None) -> tuple[int, str]:
    wanted = {"k": asked.k, "rule": asked.rule}
    narrowed = sweep.sel({dim: [value] for dim, value in wanted.items() if value in sweep.indexes.get(dim, ())})
    best = choose_best(narrowed, score, positive)
    k, rule = asked.k or best.k, asked.rule or best.rule
    if not (rule in RULES or isinstance(rule, OwnRule)):
        raise EverykError(
            f"The sweep's best rule, {rule!r}, was a function, and a result does not keep those. "
            "Pass that function as rule in Python, or choose another --rule."
        )
    return k, rule
