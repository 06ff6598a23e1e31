"""Any input, from a file to a DataFrame or an array, becomes the `Examples` that studies take.

An input passes through these steps:

1. `sources` picks one of the `readers`, which returns the cells as a `RawTable`.
2. `inputs` decides which columns are the target, the features, and those with another role, such as the group.
3. `features` turns the feature columns into one matrix, with the help of `cells` and `notation`. `targets` and `roles`
   encode the other columns.
4. `preparation` puts these together as `Examples`, and adds the `input_warnings`.

`batches` reads new rows like a training set, long after that was read.
"""

from everyk.data.examples import Columns, Examples
from everyk.data.loading import inspect, load
from everyk.data.preparation import prepare
from everyk.data.sources import dataset_name

__all__ = ["Columns", "Examples", "dataset_name", "inspect", "load", "prepare"]
