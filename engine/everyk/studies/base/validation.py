"""Checking a study's options against its data, so that a mistake is refused before the study searches.

The rules, the score and the positive class must suit the target, and names in options must be those of columns.
"""

import re
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from everyk.data import Examples
from everyk.data.table import normalise_name
from everyk.errors import EverykError, option, suggest
from everyk.metrics.distances import metric_named
from everyk.options.choices import ERRORS, SCORES, SCORES_OF_ALL_CLASSES, CustomRule
from everyk.options.studies import OTHER_COLUMNS, Scored, StudyOptions, Voting
from everyk.registry import study_named
from everyk.voting.rules import rule_named

S = TypeVar("S", bound=Voting)
"""Options that have `rules` and a `score`."""
CLASS_OPTIONS = ("class_weight", "positive", "vote_ties", "threshold")
"""The options that mean nothing in regression."""


def validate(settings: S, train: Examples, columns: int) -> S:
    """Refuse the options that do not suit the target, and return the settings with that target's default score."""
    values, fields = dict(settings), Scored.model_fields | Voting.model_fields
    check_rules(values["rules"], train, columns)
    if train.target_kind == "classes":
        return settings
    for name in CLASS_OPTIONS:
        if values[name] != fields[name].default:
            raise EverykError(f"{name}={values[name]} is for classes, and {_describe_target(train)}. Leave it out.")
    return settings if "score" in settings.model_fields_set else settings.model_copy(update={"score": "rmse"})


def check_rules(rules: Iterable[str], train: Examples, columns: int) -> None:
    """Refuse a voting rule that the data cannot serve. `columns` is 0 if the distances came without their rows."""
    target = _describe_target(train)
    for name in rules:
        rule = rule_named(name)
        if train.target_kind not in rule.targets:
            raise EverykError(f"The rule {name} is for {rule.targets[0]}, and {target}. Choose another rule.")
        if rule.needs_columns and not columns:
            raise EverykError(
                f"The rule {name} needs the number of columns, which given distances do not tell. Choose another rule."
            )


def check_score(settings: Scored, train: Examples) -> None:
    """Refuse a score or a positive class that the target cannot have."""
    is_regression = train.target_kind == "numbers"
    if "score" in settings.model_fields_set and (settings.score in ERRORS) != is_regression:
        usable = [name for name in SCORES if (name in ERRORS) == is_regression]
        can_regress = isinstance(settings, StudyOptions) and study_named(settings.kind).target == "classes or numbers"
        remedy = f", or give {option('task', 'regression', bare=True)}" if can_regress and not is_regression else ""
        meant_for = "classes" if is_regression else "numbers"
        raise EverykError(
            f"score={settings.score} is for {meant_for}, and {_describe_target(train)}. "
            f"Use one of {', '.join(usable)}{remedy}."
        )
    names = [str(name) for name in train.class_names.tolist()]
    _check_probability_score(settings, train)
    if (settings.score == "ap" and len(names) != 2) or (settings.score == "auc" and len(names) < 2):
        raise EverykError(
            f"score={settings.score} needs two classes, and {train.name} has {len(names)}. Use balanced or f1."
        )
    if settings.positive is not None and not is_regression and settings.positive not in names:
        raise EverykError(
            f"positive: {train.name} has no class {settings.positive!r}. {suggest(settings.positive, names)}"
        )


def _check_probability_score(settings: Scored, train: Examples) -> None:
    """Refuse a score that needs vote fractions which the study will not keep. The tables would refuse it later."""
    score, classes = settings.score, len(train.class_names)
    if score == "top5" and classes <= 5:
        raise EverykError(f"score=top5 needs more than five classes, and {train.name} has {classes}. Use accuracy.")
    if settings.scored_fractions == "none" and score in ("brier", "log-loss"):
        raise EverykError(f"score={score} is for a sweep or a tuning, not for bagging. Use accuracy, balanced or f1.")
    if score in SCORES_OF_ALL_CLASSES and classes > 2:
        if settings.scored_fractions != "all classes":
            raise EverykError(f"Beyond two classes, only a sweep has score={score}. Use balanced or f1.")
        if any(isinstance(rule, CustomRule) for rule in dict(settings)["rules"]):
            raise EverykError(
                f"Beyond two classes, score={score} cannot judge a rule that is a function. Use log-loss."
            )


def _describe_target(train: Examples) -> str:
    return f"the target {train.target!r} of {train.name} is read as {train.target_kind}"


def column_weights(train: Examples, settings: StudyOptions) -> tuple[float, ...] | None:
    """Return the weight of each column of the matrix, or None without the option `weights`."""
    if not (given := settings.weights):
        return None
    if not metric_named(settings.metric).takes_weights:
        raise EverykError(
            f"{settings.metric} takes no weights. Leave {option('weights')} out, or use a metric such as manhattan "
            "or gower."
        )
    weights = np.full(len(train.columns.names), given.get(OTHER_COLUMNS, 1.0))
    named = columns_named(train, [name for name in given if name != OTHER_COLUMNS], "weights")
    for name in sorted(named, key=lambda name: -len(named[name])):  # A vector first, and then its parts.
        weights[named[name]] = given[name]
    if not weights.any():
        raise EverykError("weights: every column has the weight 0, so all rows would tie. Give one a larger weight.")
    return tuple(weights.tolist())


def columns_named(train: Examples, names: Iterable[str], given_to: str) -> dict[str, list[int]]:
    """Return the matrix's columns for each of the `names` that the user has `given_to` an option.

    A column of vectors means all its parts. A name may be spelt loosely, if only one column is like it.
    """
    exact: dict[str, list[int]] = {}
    for at, name in enumerate(train.columns.names):
        exact[name] = [at]
        if (part := re.fullmatch(r"(.*)\[\d+\]", name)) and train.columns.kinds.get(part[1]) == "vector":
            exact.setdefault(part[1], []).append(at)
    loose: dict[str, list[list[int]]] = {}
    for name, columns in exact.items():
        loose.setdefault(normalise_name(name), []).append(columns)
    named = {}
    for name in names:
        if name not in exact and len(loose.get(normalise_name(name), ())) != 1:
            raise EverykError(f"{given_to}: {train.name} has no feature {name!r}. {suggest(name, exact)}")
        named[name] = exact.get(name) or loose[normalise_name(name)][0]
    return named
