"""Names for the array types that pass between the layers."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Matrix(Protocol):
    """Rows by columns, perhaps larger than memory. A slice of rows is a NumPy array; threads may share it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...
