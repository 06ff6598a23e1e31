"""Holding a study's settings against its target: classes or numbers."""

import re
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from everyk.data import Examples
from everyk.data.table import normalise_name
from everyk.errors import EverykError, suggest
from everyk.metrics.metric import metric_named
from everyk.options.choices import ERRORS, SCORES, SCORES_OF_ALL_CLASSES, CustomRule
from everyk.options.studies import OTHER_COLUMNS, Scored, StudyOptions
from everyk.studies.bag import Bag
from everyk.studies.sweep import Sweep
from everyk.studies.tune import Tune
from everyk.voting.rules import rule_named

S = TypeVar("S", Sweep, Tune)
OF_CLASSES = ("class_weight", "positive", "vote_ties", "threshold")
"""The options that mean nothing in regression."""


def validate(settings: S, train: Examples, columns: int) -> S:
    """The settings with the default score of their target. Refuses those that do not suit the target."""
    check_rules(settings.rules, train, columns)
    if train.target_kind == "classes":
        return settings
    for option in OF_CLASSES:
        if (value := getattr(settings, option)) != Sweep.model_fields[option].default:
            raise EverykError(f"{option}={value} is for classes, and {_holds(train)}. Leave it out.")
    return settings if "score" in settings.model_fields_set else settings.model_copy(update={"score": "rmse"})


def check_rules(rules: Iterable[str], train: Examples, columns: int) -> None:
    """`columns` is 0 if the distances came without their rows."""
    for name in rules:
        if train.target_kind not in (rule := rule_named(name)).targets:
            raise EverykError(f"The rule {name} is for {rule.targets[0]}, and {_holds(train)}. Choose another rule.")
        if rule.needs_columns and not columns:
            raise EverykError(
                f"The rule {name} needs the number of columns, which given distances do not tell. Choose another rule."
            )


def check_score(settings: Scored, train: Examples) -> None:
    of_numbers = train.target_kind == "numbers"
    if "score" in settings.model_fields_set and (settings.score in ERRORS) != of_numbers:
        fitting = [name for name in SCORES if (name in ERRORS) == of_numbers]
        remedy = ", or give --task regression" * (not of_numbers and isinstance(settings, Sweep | Tune))
        raise EverykError(
            f"score={settings.score} is for {'classes' if of_numbers else 'numbers'}, and {_holds(train)}. "
            f"Use one of {', '.join(fitting)}{remedy}."
        )
    names = [str(name) for name in train.class_names.tolist()]
    _check_shares(settings, train)
    if (settings.score == "ap" and len(names) != 2) or (settings.score == "auc" and len(names) < 2):
        raise EverykError(
            f"score={settings.score} needs two classes, and {train.name} has {len(names)}. Use balanced or f1."
        )
    if settings.positive is not None and not of_numbers and settings.positive not in names:
        raise EverykError(
            f"positive: {train.name} has no class {settings.positive!r}. {suggest(settings.positive, names)}"
        )


def _check_shares(settings: Scored, train: Examples) -> None:
    """Refuses before the search what the tables would refuse after it."""
    score, classes = settings.score, len(train.class_names)
    if score == "top5" and classes <= 5:
        raise EverykError(f"score=top5 needs more than five classes, and {train.name} has {classes}. Use accuracy.")
    if isinstance(settings, Bag) and score in ("brier", "log-loss"):
        raise EverykError(f"score={score} is for a sweep or a tuning, not for bagging. Use accuracy, balanced or f1.")
    if score in SCORES_OF_ALL_CLASSES and classes > 2:
        if not isinstance(settings, Sweep):
            raise EverykError(f"Beyond two classes, only a sweep has score={score}. Use balanced or f1.")
        if any(isinstance(rule, CustomRule) for rule in settings.rules):
            raise EverykError(
                f"Beyond two classes, score={score} cannot judge a rule that is a function. Use log-loss."
            )


def _holds(train: Examples) -> str:
    return f"the target {train.target!r} of {train.name} is read as {train.target_kind}"


# JOINED From the names in the option `weights` to the columns of the matrix.


def column_weights(train: Examples, settings: StudyOptions) -> tuple[float, ...] | None:
    """The weight of each column of the matrix; None without the option."""
    if not (given := settings.weights):
        return None
    if not metric_named(settings.metric).takes_weights:
        raise EverykError(
            f"{settings.metric} takes no weights. Leave --weights out, or use a metric such as manhattan or gower."
        )
    weights = np.full(len(train.columns.names), given.get(OTHER_COLUMNS, 1.0))
    named = columns_named(train, [name for name in given if name != OTHER_COLUMNS], "weights")
    for name in sorted(named, key=lambda name: -len(named[name])):  # A vector first, and then its parts.
        weights[named[name]] = given[name]
    if not weights.any():
        raise EverykError("weights: every column has the weight 0, so all rows would tie. Give one a larger weight.")
    return tuple(weights.tolist())


def columns_named(train: Examples, names: Iterable[str], option: str) -> dict[str, list[int]]:
    """The matrix's columns that each name means. A column of vectors means all its parts."""
    exact: dict[str, list[int]] = {}
    for at, name in enumerate(train.columns.names):
        exact[name] = [at]
        if (part := re.fullmatch(r"(.*)\[\d+\]", name)) and train.columns.kinds.get(part[1]) == "vector":
            exact.setdefault(part[1], []).append(at)
    alike: dict[str, list[list[int]]] = {}
    for name, columns in exact.items():
        alike.setdefault(normalise_name(name), []).append(columns)
    found = {}
    for name in names:
        if name not in exact and len(alike.get(normalise_name(name), ())) != 1:
            raise EverykError(f"{option}: {train.name} has no feature {name!r}. {suggest(name, exact)}")
        found[name] = exact.get(name) or alike[normalise_name(name)][0]
    return found
