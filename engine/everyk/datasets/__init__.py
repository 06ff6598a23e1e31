"""Files, DataFrames and arrays in; labelled examples out."""

from everyk.datasets.examples import Columns, Examples
from everyk.datasets.inspection import inspect
from everyk.datasets.loading import encode_features, load
from everyk.datasets.preparation import prepare
from everyk.datasets.sources import dataset_name

__all__ = ["Columns", "Examples", "dataset_name", "encode_features", "inspect", "load", "prepare"]
