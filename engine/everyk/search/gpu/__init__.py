"""This process's GPU. PyTorch is imported when it is first needed.

One thread does all the work on it. So the threads of a worker take turns with its memory, and whatever a caller has
set for its own thread, such as `torch.autocast`, cannot change the arithmetic.
"""

import os
import platform
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.search.gpu.rows import ROW_STEP, Rows

if TYPE_CHECKING:
    from everyk.search.gpu.card import Card

__all__ = ["ROW_STEP", "Rows", "device_here", "gpu_fault", "smallest_products"]

T = TypeVar("T")
STAND_IN = "EVERYK_TORCH_DEVICE"
"""Tests set this environment variable to `cpu`, and PyTorch's CPU device then stands in for a GPU."""
_thread = ThreadPoolExecutor(1, "everyk-gpu")


def smallest_products(queries: Rows, reference: Rows, count: int, masked: bool) -> tuple[Array, Array]:
    """Each query's `count` smallest products, as float32 and in no order, and their rows. Padding gives infinity.

    With `masked`, so do the rows of the query's own group.
    """
    return _on_card(lambda card: card.smallest(queries, reference, count, masked))


def device_here(asked: str) -> str:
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
        card = _card(os.environ.get(STAND_IN, "cuda"), os.getpid())
        try:
            return work(card)
        except RuntimeError as error:
            raise _refusal("The GPU failed", error, "Repeat the run") from None

    return _thread.submit(run).result()


@cache
def _card(name: str, process: int) -> "Card":
    try:
        from everyk.search.gpu.card import Card
    except (ImportError, OSError) as error:
        raise _refusal("A GPU needs PyTorch, which did not load", error, "Run `pip install 'everyk[gpu]'`") from None
    try:
        return Card(name)
    except (AssertionError, RuntimeError) as error:  # A build without CUDA asserts.
        remedy = "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build"
        raise _refusal("PyTorch finds no GPU that it can use", error, remedy) from None


def _refusal(what: str, error: Exception, remedy: str) -> EverykError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return EverykError(f"{what} on {platform.node()} ({cause}). {remedy}, or give --device 'cpu'.")


def _after_fork() -> None:
    """A fork has none of its parent's threads."""
    global _thread
    _thread = ThreadPoolExecutor(1, "everyk-gpu")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
