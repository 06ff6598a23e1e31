"""Everything that is derived from results: Dataset in, tidy DataFrame out. See `docs/reference/tables.md`.

A table takes one result or several, and skips those of a kind that it does not fit.
"""

from everyk.tables.advice import recommend, recommendation
from everyk.tables.bagging import best_rule, fusion, improvement
from everyk.tables.bounds import bayes, bound
from everyk.tables.classes import confusion, recall
from everyk.tables.copy_lists import duplicates, leakage
from everyk.tables.every_score import scorecard
from everyk.tables.few_shots import shots
from everyk.tables.graphs import distances
from everyk.tables.outlying import outliers
from everyk.tables.papers import published
from everyk.tables.predictors import local_k
from everyk.tables.ranking import compare
from everyk.tables.regression import error
from everyk.tables.retrieving import retrieval
from everyk.tables.suspects import audit, neighbour_graph
from everyk.tables.sweeps import accuracy, average, common_k
from everyk.tables.tuned import features, spaces, tuning, winner
from everyk.tables.twins import conflicts
from everyk.tables.valuations import class_values, keep, removal, values

__all__ = [
    "accuracy",
    "audit",
    "average",
    "bayes",
    "best_rule",
    "bound",
    "class_values",
    "common_k",
    "compare",
    "conflicts",
    "confusion",
    "distances",
    "duplicates",
    "error",
    "features",
    "fusion",
    "improvement",
    "keep",
    "leakage",
    "local_k",
    "neighbour_graph",
    "outliers",
    "published",
    "recall",
    "recommend",
    "recommendation",
    "removal",
    "retrieval",
    "scorecard",
    "shots",
    "spaces",
    "tuning",
    "values",
    "winner",
]
