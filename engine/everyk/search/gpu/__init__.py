"""The way to this process's GPU, for the float16 back end. PyTorch is imported, by `card.py`, only when first needed.

One thread does all the work on the GPU. So a worker's threads take turns with its memory, and nothing that a caller has
set for its own thread, such as `torch.autocast`, can change the arithmetic.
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
from everyk.errors import EverykError, option

if TYPE_CHECKING:
    from everyk.search.gpu.card import Card


T = TypeVar("T")
DEVICE_VARIABLE = "EVERYK_TORCH_DEVICE"
"""Tests set this environment variable to `cpu`, and PyTorch's CPU device then stands in for a GPU."""
LAYERS = 16
"""The number of products that share one minimum when the smallest are selected. See `card.smallest_per_row`."""
ROW_MULTIPLE = LAYERS * LAYERS
"""The reference rows, and each slab of them, are padded to a multiple of this, so that their products fold twice."""
_thread = ThreadPoolExecutor(1, "everyk-gpu")


@dataclass(frozen=True, eq=False)
class HostRows:
    """Rows in the host's memory. The GPU keeps its copy of reference rows for as long as this object lives."""

    values: Array
    """(n with padding, columns) float16."""
    group: Array
    """(n,) each row's exclusion group."""


def smallest_products(queries: HostRows, reference: HostRows, count: int, masked: bool) -> tuple[Array, Array]:
    """Return each query's `count` smallest dot products, as float32 and in no order, and the rows that give them.

    A product with padding is infinite. With `masked`, so is a product with a row of the query's own exclusion group.
    """
    return _on_card(lambda card: card.smallest(queries, reference, count, masked))


def resolve_device(requested: str) -> str:
    """Return the `device` that this process will use. Without a GPU, `auto` becomes `cpu`, and `cuda` is an error."""
    if requested == "cpu" or not (fault := gpu_fault()):
        return requested
    if requested == "cuda":
        raise EverykError(fault)
    return "cpu"


def gpu_fault() -> str:
    """Return why this process cannot use a GPU, and the remedy; or an empty string if it can."""
    try:
        return _on_card(lambda card: "")
    except EverykError as error:
        return str(error.args[0])


def _on_card(work: Callable[["Card"], T]) -> T:
    """Run `work` on the GPU's thread, and wait for its result."""

    def run() -> T:
        card = _open_card(os.environ.get(DEVICE_VARIABLE, "cuda"), os.getpid())
        try:
            return work(card)
        except RuntimeError as error:
            raise _gpu_error("The GPU failed", error, "Repeat the run") from None

    return _thread.submit(run).result()


@cache
def _open_card(name: str, process: int) -> "Card":
    """Open a PyTorch device. `process` only keys the cache, so that a forked child does not use its parent's card."""
    try:
        from everyk.search.gpu.card import Card
    except (ImportError, OSError) as error:
        raise _gpu_error("A GPU needs PyTorch, which did not load", error, "Run `pip install 'everyk[gpu]'`") from None
    try:
        return Card(name)
    except (AssertionError, RuntimeError) as error:  # A build without CUDA raises AssertionError.
        remedy = "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build"
        raise _gpu_error("PyTorch finds no GPU that it can use", error, remedy) from None


def _gpu_error(what: str, error: Exception, remedy: str) -> EverykError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return EverykError(f"{what} on {platform.node()} ({cause}). {remedy}, or give {option('device', 'cpu')}.")


def _after_fork() -> None:
    """Start a new thread for the GPU, since a forked child has none of its parent's threads."""
    global _thread
    _thread = ThreadPoolExecutor(1, "everyk-gpu")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
