"""Nearest-neighbour studies: every k and every rule from one exact search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everyk.errors import EverykError

if TYPE_CHECKING:
    from everyk import report, tables
    from everyk.api import bag, bag_draws, local_k, sweep
    from everyk.api.classifier import EveryKClassifier
    from everyk.api.graphs import from_neighbours, neighbours
    from everyk.api.regressor import EveryKRegressor
    from everyk.api.transformer import NeighboursTransformer
    from everyk.api.tuning import tune
    from everyk.api.valuing import value
    from everyk.data import load
    from everyk.store.reading import open_store, open_stores, verify
    from everyk.studies.predict.functions import explain, predict
    from everyk.tables import audit, compare

__version__ = "1.1.0"

__all__ = [
    "EveryKClassifier",
    "EveryKRegressor",
    "EverykError",
    "NeighboursTransformer",
    "audit",
    "bag",
    "bag_draws",
    "compare",
    "explain",
    "from_neighbours",
    "load",
    "local_k",
    "neighbours",
    "open_store",
    "open_stores",
    "predict",
    "report",
    "sweep",
    "tables",
    "tune",
    "value",
    "verify",
]

# Each name is imported when it is first used, so that `everyk --help` and a table do not wait for the whole engine.
_HOMES = {
    "api": ("bag", "bag_draws", "local_k", "sweep"),
    "api.classifier": ("EveryKClassifier",),
    "api.graphs": ("from_neighbours", "neighbours"),
    "api.regressor": ("EveryKRegressor",),
    "api.transformer": ("NeighboursTransformer",),
    "api.valuing": ("value",),
    "api.tuning": ("tune",),
    "data": ("load",),
    "studies.predict.functions": ("explain", "predict"),
    "store.reading": ("open_store", "open_stores", "verify"),
    "tables": ("audit", "compare"),
}


def __getattr__(name: str) -> Any:
    if name in ("report", "tables"):
        return import_module(f"everyk.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"everyk.{home}"), name)
    raise AttributeError(f"module 'everyk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
