"""Matrix products and the selection of the smallest, in PyTorch, within the memory of a card. One thread calls it."""

import itertools
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import psutil
import torch
from torch import Tensor

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.search.gpu import LAYERS, ROW_MULTIPLE, HostRows

MEMORY_FRACTION = 0.8
"""Of the free memory, the most that everyk takes."""
MAX_WORKING_BYTES = 1 << 32
"""Bytes for a slab and its products. These then number under 2^31, for which PyTorch has its faster kernels."""
PRODUCT_BYTES = 4
"""For a product, with its mask and its share of the selection."""
MIN_ALLOWANCE = 1 << 20
FLOAT16_SUM_SETTINGS = ("allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation")
"""Settings that let cuBLAS add in float16, which the error bound does not cover. The first is on by default."""


class Card:
    """`cuda` is the first GPU of CUDA_VISIBLE_DEVICES, which is where dask-cuda puts each worker's own."""

    def __init__(self, name: str) -> None:
        self.device = torch.device(name)
        self.resident: WeakKeyDictionary[HostRows, Tensor] = WeakKeyDictionary()
        """The first rows of each reference: all, if they fit."""
        self.allowance = 0
        """Bytes. It is measured when nothing is resident, and halved whenever memory runs out."""
        # `torch.cuda.is_available()` is also true in a fork, and for a card that this build has no kernels for.
        square = torch.ones((16, 16), dtype=torch.float16, device=self.device)
        (square @ square).cpu()

    def smallest(self, queries: HostRows, reference: HostRows, count: int, masked: bool) -> tuple[Array, Array]:
        if not self.resident:
            self.allowance = int(MEMORY_FRACTION * self._free_bytes())
        while True:
            try:
                with float32_sums():
                    return self._search(queries, reference, count, masked)
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
            # Only here has the error let go of the tensors in its traceback.
            self.resident.clear()
            torch.cuda.empty_cache()
            self.allowance //= 2
            if self.allowance < MIN_ALLOWANCE:
                raise EverykError(
                    f"The GPU on {platform.node()} has no memory left, even for the smallest block. "
                    "`nvidia-smi` shows what holds it. Free some, or give --device 'cpu'."
                )

    def _search(self, queries: HostRows, reference: HostRows, count: int, masked: bool) -> tuple[Array, Array]:
        working, rows, n = min(self.allowance // 3, MAX_WORKING_BYTES), reference.values, len(reference.group)
        kept, asking = self._kept(reference, self.allowance - working), self._uploaded(queries.values)
        step = max(ROW_MULTIPLE, _round_down_rows(working // (PRODUCT_BYTES * len(asking) + rows[0].nbytes)))
        groups = self._uploaded(queries.group) if masked else None
        values, places = [], []
        for start, stop in itertools.pairwise(sorted({*range(0, len(rows), step), len(kept), len(rows)})):
            products = asking @ (kept[start:stop] if start < len(kept) else self._uploaded(rows[start:stop])).T
            products[:, n - start :] = math.inf
            if groups is not None:
                theirs = self._uploaded(reference.group[start:stop])
                products[:, : len(theirs)].masked_fill_(groups[:, None] == theirs, math.inf)
            value, place = smallest_per_row(products, count)
            del products  # Or two would be held while the next are made.
            values.append(value)
            places.append(place + start)
            if len(values) > 1:
                value, at = smallest_per_row(torch.cat(values, dim=1), count)
                values, places = [value], [torch.cat(places, dim=1).gather(1, at)]
        return values[0].float().contiguous().cpu().numpy(), places[0].int().contiguous().cpu().numpy()

    def _kept(self, reference: HostRows, room: int) -> Tensor:
        """Other references give way if this one needs their room."""
        if reference not in self.resident:
            rows = reference.values[: _round_down_rows(room // reference.values[0].nbytes)]
            if rows.nbytes + sum(other.nbytes for other in self.resident.values()) > room:
                self.resident.clear()
            self.resident[reference] = self._uploaded(rows)
        return self.resident[reference]

    def _uploaded(self, array: Array) -> Tensor:
        """Copies wait until they are done, and all work is on one stream, so nothing is read or freed too early."""
        return torch.from_numpy(array).to(self.device)

    def _free_bytes(self) -> int:
        """With what PyTorch has cached and does not use."""
        if self.device.type == "cpu":
            return int(psutil.virtual_memory().available)
        return int(torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated())


def smallest_per_row(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` least of each row, in no order, and their columns. `topk` alone would read a row several times.

    Fold a row into FOLD layers. Its least `count` values lie in the `count` stacks whose minima are least.
    """
    m, n = values.shape
    if n % LAYERS or n < 4 * LAYERS * count:
        return values.topk(min(count, n), dim=1, largest=False, sorted=False)  # type: ignore[no-any-return]
    layers = values.view(m, LAYERS, n // LAYERS)
    _, stacks = smallest_per_row(layers.amin(dim=1), count)
    value, at = smallest_per_row(layers.gather(2, stacks[:, None].expand(m, LAYERS, count)).flatten(1), count)
    return value, at // count * (n // LAYERS) + stacks.gather(1, at % count)


@contextmanager
def float32_sums() -> Iterator[None]:
    """The settings belong to the whole process. One that is off is left alone, with any options that go with that."""
    settings = torch.backends.cuda.matmul
    allowed = [name for name in FLOAT16_SUM_SETTINGS if getattr(settings, name)]
    try:
        for name in allowed:
            setattr(settings, name, False)
        yield
    finally:
        for name in allowed:
            setattr(settings, name, True)


def _round_down_rows(rows: int) -> int:
    return rows - rows % ROW_MULTIPLE


def _is_out_of_memory(error: RuntimeError) -> bool:
    """Only PyTorch's own allocator raises the error of that name. CUDA and cuBLAS say it in their messages."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
