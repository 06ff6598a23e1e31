"""The text of the variable `tied_classes`, such as `0:2 3:1`. Most is empty, so it takes little room."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array


def edge_as_text(edge: csr_array) -> Array:
    """(m,) Python strings, from (m, classes) counts."""
    edge = csr_array(edge, copy=True)
    edge.sum_duplicates()
    edge.eliminate_zeros()
    words = list(map("{}:{}".format, edge.indices.tolist(), edge.data.tolist()))
    return np.array([" ".join(words[start:stop]) for start, stop in pairwise(edge.indptr.tolist())], object)


def edge_from_text(texts: Array, labels: int) -> csr_array:
    own = texts.tolist()
    label, count = np.array(" ".join(own).replace(":", " ").split(), np.int64).reshape(-1, 2).T
    return csr_array((count, label, np.cumsum([0, *(text.count(":") for text in own)])), (len(own), labels))
