"""This process's GPU. PyTorch is imported when it is first needed.

One thread does all the work on it. So the threads of a worker take turns with its memory, and whatever a caller has
set for its own thread, such as `torch.autocast`, cannot change the arithmetic.
"""

import os
import platform
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from everyk.arrays import Array
from everyk.errors import EverykError

if TYPE_CHECKING:
    from everyk.search.gpu.card import Card


T = TypeVar("T")
DEVICE_VARIABLE = "EVERYK_TORCH_DEVICE"
"""Tests set this environment variable to `cpu`, and PyTorch's CPU device then stands in for a GPU."""
LAYERS = 16
"""Products that are first judged by the least of them."""
ROW_MULTIPLE = LAYERS * LAYERS
"""Reference rows are padded to a multiple of this, and so is each slab of them, so that its products fold twice."""
_thread = ThreadPoolExecutor(1, "everyk-gpu")


@dataclass(frozen=True, eq=False)
class HostRows:
    """In the host's memory. The GPU keeps its copy of a reference for as long as this object lives."""

    values: Array
    """(n or more, width) float16."""
    group: Array
    """(n,) exclusion groups."""


def smallest_products(queries: HostRows, reference: HostRows, count: int, masked: bool) -> tuple[Array, Array]:
    """Each query's `count` smallest products, as float32 and in no order, and their rows. Padding gives infinity.

    With `masked`, so do the rows of the query's own group.
    """
    return _on_card(lambda card: card.smallest(queries, reference, count, masked))


def resolve_device(asked: str) -> str:
    """The option `device`, but `cpu` for `auto` in a process without a GPU. `cuda` raises there."""
    if asked == "cpu" or not (fault := gpu_fault()):
        return asked
    if asked == "cuda":
        raise EverykError(fault)
    return "cpu"


def gpu_fault() -> str:
    """Why this process cannot use a GPU, and the remedy; or an empty string."""
    try:
        return _on_card(lambda card: "")
    except EverykError as error:
        return str(error.args[0])


def _on_card(work: Callable[["Card"], T]) -> T:
    def run() -> T:
        card = _open_card(os.environ.get(DEVICE_VARIABLE, "cuda"), os.getpid())
        try:
            return work(card)
        except RuntimeError as error:
            raise _gpu_error("The GPU failed", error, "Repeat the run") from None

    return _thread.submit(run).result()


@cache
def _open_card(name: str, process: int) -> "Card":
    try:
        from everyk.search.gpu.card import Card
    except (ImportError, OSError) as error:
        raise _gpu_error("A GPU needs PyTorch, which did not load", error, "Run `pip install 'everyk[gpu]'`") from None
    try:
        return Card(name)
    except (AssertionError, RuntimeError) as error:  # A build without CUDA asserts.
        remedy = "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build"
        raise _gpu_error("PyTorch finds no GPU that it can use", error, remedy) from None


def _gpu_error(what: str, error: Exception, remedy: str) -> EverykError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return EverykError(f"{what} on {platform.node()} ({cause}). {remedy}, or give --device 'cpu'.")


def _after_fork() -> None:
    """A fork has none of its parent's threads."""
    global _thread
    _thread = ThreadPoolExecutor(1, "everyk-gpu")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
