"""The predictors of k: models that choose, for each query, one of the values of k that a study tries.

This file lists them, and `contract.py` says what they take and return. They work on plain arrays.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from everyk.errors import EverykError, suggest
from everyk.studies.local_k.predictors import c45, neighbourhoods, regression
from everyk.studies.local_k.predictors.contract import DEPTH, SAMPLE, Choice, MetaFeatures, Model, Training, fit_fixed

__all__ = ["DEPTH", "FITS", "SAMPLE", "Choice", "MetaFeatures", "Model", "Training", "check_available", "fit"]

FITS: dict[str, Callable[[Training], Model]] = {
    "fixed": fit_fixed,
    "linear": partial(regression.fit_smallest, degree=1),
    "quadratic": partial(regression.fit_smallest, degree=2),
    "c45": c45.fit_tree,
    "nearest": neighbourhoods.fit_nearest,
    "set-linear": partial(regression.fit_set, degree=1),
    "set-quadratic": partial(regression.fit_set, degree=2),
    "set-rational": regression.fit_rational,
    "local": neighbourhoods.fit_local,
    "local-pruned": neighbourhoods.fit_local_pruned,
    "per-class": neighbourhoods.fit_per_class,
    "per-cluster": neighbourhoods.fit_per_cluster,
    "enemy": neighbourhoods.fit_enemy,
    "genetic": regression.fit_genetic,
}
"""Each predictor's name, and the function that fits it."""
DEGREES = {"linear": 1, "set-linear": 1, "set-rational": 1, "quadratic": 2, "set-quadratic": 2}
"""The degree of each regression. Those of one degree share most of their work, if they are fitted together."""


def fit_together(names: Iterable[str], training: Training) -> dict[str, Model]:
    """Fit some predictors one after the other. What they share is freed afterwards."""
    training = replace(training)
    return {name: fit(name, training) for name in names}


def fit(name: str, training: Training) -> Model:
    """Fit the predictor `name`. Where there is nothing to learn, the model chooses the k of `fixed`."""
    if name not in FITS:
        raise EverykError(f"There is no predictor {name!r} to fit. {suggest(name, FITS)}")
    check_available([name])
    # `per-class` must name a class in any case, so it makes this check itself.
    return FITS[name if name == "per-class" or training.is_informative else "fixed"](training)


def check_available(names: Iterable[str]) -> None:
    """Refuse a predictor whose library is not installed."""
    if "genetic" in names and find_spec("gplearn") is None:
        raise EverykError('The predictor `genetic` needs gplearn. Install it with: pip install ".[genetic]"')
