"""The shape of a result before it is computed, and what a place for results must offer."""

import math
from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from everyk.arrays import Array
from everyk.schema import Variable

Chunk = tuple[str, tuple[int, ...]]
"""A variable's name, and a chunk's position along each of its dimensions."""


class Attributes(UserDict[str, Any]):
    """A value that takes long to find may be given as a function, which is called when the value is read."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return value() if callable(value) else value


@dataclass(frozen=True)
class Layout:
    variables: Mapping[str, Variable]
    attrs: Mapping[str, Any]
    known: dict[str, Array]
    """The coordinates and variables that need no task. Text has a fixed width, or is an array of Python strings."""
    computed: dict[str, np.dtype[Any]]
    """The variables that tasks fill, a chunk at a time."""
    chunks: dict[str, int] = field(default_factory=dict)
    """A chunk's length along the dimensions that are split."""
    former_hash: Callable[[], str] | None = None
    """Gives the `input_hash` by which release 1.0.0 knew the same input, if that differs. It may take long."""

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self.known[dim]) for dim in self.variables[name].dims)

    def chunk_shape(self, name: str) -> tuple[int, ...]:
        return tuple(
            min(self.chunks.get(dim, n), n) for dim, n in zip(self.variables[name].dims, self.shape(name), strict=True)
        )

    def chunk(self, name: str, **position: int) -> Chunk:
        return name, tuple(position.get(dim, 0) for dim in self.variables[name].dims)

    @property
    def nbytes(self) -> int:
        computed = sum(math.prod(self.shape(name)) * dtype.itemsize for name, dtype in self.computed.items())
        return computed + sum(map(stored_bytes, self.known.values()))


def stored_bytes(array: Array) -> int:
    """About what an array takes before compression, with the characters of variable-length text."""
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.kind in "OT" else 0)


def region(position: tuple[int, ...], chunk_shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(at * length, (at + 1) * length) for at, length in zip(position, chunk_shape, strict=True))


class Sink(Protocol):
    """What tasks write to."""

    def write(self, chunks: Mapping[Chunk, Array]) -> None:
        """Put whole chunks in their places."""

    def save(self, key: str, arrays: dict[str, Array]) -> dict[str, Array] | None:
        """Keep a step's arrays for a later run, and return None; or keep nothing, and return them."""

    def has(self, key: str) -> bool:
        """Whether `save` has kept a step's arrays, and they are sound."""

    def load(self, key: str) -> dict[str, Array]:
        """The arrays that `save` kept."""
