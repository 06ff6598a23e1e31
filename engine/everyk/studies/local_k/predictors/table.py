"""Each predictor's name and the function that fits it."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec

from everyk.errors import EverykError, suggest
from everyk.studies.local_k.predictors import fixed, genetic, groups, local, per_class, regression, tree
from everyk.studies.local_k.predictors.targets import informative
from everyk.studies.local_k.predictors.types import Model, Training

FITS: dict[str, Callable[[Training], Model]] = {
    "fixed": fixed.fit,
    "linear": partial(regression.fit_smallest, degree=1),
    "quadratic": partial(regression.fit_smallest, degree=2),
    "c45": tree.fit,
    "nearest": local.fit_nearest,
    "set-linear": partial(regression.fit_set, degree=1),
    "set-quadratic": partial(regression.fit_set, degree=2),
    "set-rational": regression.fit_rational,
    "local": local.fit,
    "local-pruned": local.fit_pruned,
    "per-class": per_class.fit,
    "per-cluster": groups.fit_clusters,
    "enemy": groups.fit_enemy,
    "genetic": genetic.fit,
}


def fit(name: str, training: Training) -> Model:
    """The predictor `name`, fitted. Where there is nothing to learn it chooses the k of `fixed`."""
    if name not in FITS:
        raise EverykError(f"There is no predictor {name!r} to fit. {suggest(name, FITS)}")
    check_available([name])
    # `per-class` must name a class in any case, so it makes this check itself.
    return FITS[name if name == "per-class" or informative(training) else "fixed"](training)


def check_available(names: Iterable[str]) -> None:
    """Refuse a predictor whose library is not installed."""
    if "genetic" in names and find_spec("gplearn") is None:
        raise EverykError('The predictor `genetic` needs gplearn. Install it with: pip install ".[genetic]"')
