"""From the arguments of `predict` or `explain` to a `Predictor`: the rows are read, and k and the rule are chosen."""

import logging
from collections.abc import Mapping
from typing import Any

import xarray as xr

from everyk.data.readers.memory import to_pandas
from everyk.errors import EverykError, option
from everyk.execution.schedulers import Progress
from everyk.options.choices import RULES, CustomRule
from everyk.options.running import Running
from everyk.schema import kind_of
from everyk.scoring.recommendation import choose_best
from everyk.studies.base.request import Request
from everyk.studies.predict import Assurance, Prediction
from everyk.studies.predict.answers import check_assurance
from everyk.studies.predict.from_result import Runs, check_same_rows, choose_run, inherit_options
from everyk.studies.predict.steps import Predictor, member_settings

log = logging.getLogger("everyk")


def make_predictor(
    train: Any, new: Any, from_: Runs | None, options: Mapping[str, Any], progress: Progress | None = None
) -> Predictor:
    """Read both sets of rows, and choose k and the rule.

    `options` holds only those that the user gave. The others come from the run `from_`, if there is one. With neither
    that run nor a k, a sweep of the training rows is run here.
    """
    X, y = map(to_pandas, train if isinstance(train, tuple) else (train, None))
    running, prediction, assurance = Running.parse(options), Prediction.parse(options), Assurance.parse(options)
    source = None if from_ is None else choose_run(from_, X, prediction)
    # The rows are read and checked as for a sweep, which has all options but these.
    options = {name: value for name, value in options.items() if name not in ("k", "rule", *Assurance.model_fields)}
    if source is not None:
        options |= inherit_options(source, X, y, options)

    # The new rows are read first, so that a fault in them is found before any search.
    data, settings = Request("sweep", X, options, y, new).study_data(unlabelled_test=True)
    check_assurance(assurance, data.train)
    if data.train.id is not None and data.evaluated.id is None:
        log.info(
            "The batch has no identifiers, so its rows go by number. %s takes a table of them.", option("test_labels")
        )
    if source is None and prediction.k is None and not running.dry_run:
        sweep_options = options | {"rules": prediction.rule, "test_labels": None}
        if data.train.id is None:  # Only the new rows have that column.
            sweep_options["id"] = None
        source = Request("sweep", X, sweep_options, y, warn_of_auto_scale=True).run(progress=progress)

    k, rule = prediction.k or 1, prediction.rule or "majority"
    if source is not None:
        check_same_rows(source, data.train, assurance.needs_record)
        if kind_of(source) == "tune":
            overrides = {name: getattr(prediction, name) for name in prediction.model_fields_set}
            members = member_settings(source, settings, overrides)
            what = f"a blend of {len(members)} spaces" if len(members) > 1 else "the tuning's winner"
            log.info("Predicting with %s.", what)
            return Predictor([(data, member) for member in members], running, progress).on(data.train, data.evaluated)
        k, rule = _recommended(source, prediction, options.get("score"), settings.positive)
    log.info("Predicting with k=%d and the rule %s.", k, rule)
    return Predictor([(data, settings.model_copy(update={"k": (k,), "rules": (rule,)}))], running, progress)


def _recommended(sweep: xr.Dataset, prediction: Prediction, score: str | None, positive: str | None) -> tuple[int, str]:
    """Return the sweep's best k and rule. If the user gave one of the two, return it with the best other."""
    fixed = {"k": prediction.k, "rule": prediction.rule}
    narrowed = sweep.sel({dim: [value] for dim, value in fixed.items() if value in sweep.indexes.get(dim, ())})
    best = choose_best(narrowed, score, positive)
    k, rule = prediction.k or best.k, prediction.rule or best.rule
    if not (rule in RULES or isinstance(rule, CustomRule)):
        raise EverykError(
            f"The sweep's best rule, {rule!r}, was a function, and a result does not keep those. "
            f"Pass that function as rule in Python, or choose another {option('rule')}."
        )
    return k, rule
