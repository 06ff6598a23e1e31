"""Files, DataFrames and arrays in; labelled examples out."""

from everyk.data.examples import Columns, Examples
from everyk.data.loading import encode_features, inspect, load
from everyk.data.preparation import prepare
from everyk.data.sources import dataset_name

__all__ = ["Columns", "Examples", "dataset_name", "encode_features", "inspect", "load", "prepare"]
