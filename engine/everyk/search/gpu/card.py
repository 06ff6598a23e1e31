"""Float16 matrix products and the selection of the smallest, in PyTorch, within the memory of one graphics card.

This is the only module that imports PyTorch for a search. Only the GPU's own thread calls it.
"""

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
from everyk.errors import EverykError, option
from everyk.search.gpu import LAYERS, ROW_MULTIPLE, HostRows

MEMORY_FRACTION = 0.8
"""The fraction of the GPU's free memory that everyk may take."""
MAX_WORKING_BYTES = 1 << 32
"""The most bytes for a slab of rows and its products. Under 2^31 products, PyTorch uses its faster kernels."""
PRODUCT_BYTES = 4
"""The bytes that one product takes, including its mask and its part of the selection."""
MIN_ALLOWANCE = 1 << 20
"""If memory runs out even with this few bytes, the search gives up."""
FLOAT16_SUM_SETTINGS = ("allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation")
"""The settings that let cuBLAS add in float16, which the error bound does not cover. The first is on by default."""


class Card:
    """A PyTorch device, and the reference rows that are resident on it.

    The name `cuda` means the first GPU of CUDA_VISIBLE_DEVICES, which is where dask-cuda puts each worker's own.
    """

    def __init__(self, name: str) -> None:
        self.device = torch.device(name)
        self.resident: WeakKeyDictionary[HostRows, Tensor] = WeakKeyDictionary()
        """The rows of each reference that stay on the GPU: all of them if they fit, and otherwise the first."""
        self.allowance = 0
        """The bytes of GPU memory to use. It is measured when nothing is resident, and halved when memory runs out."""
        # Try a product: `torch.cuda.is_available()` is also true in a fork, and for a card that this build cannot use.
        square = torch.ones((16, 16), dtype=torch.float16, device=self.device)
        (square @ square).cpu()

    def smallest(self, queries: HostRows, reference: HostRows, count: int, masked: bool) -> tuple[Array, Array]:
        """Carry out `smallest_products`, and start again with half the memory whenever it runs out."""
        if not self.resident:
            self.allowance = int(MEMORY_FRACTION * self._free_bytes())
        while True:
            try:
                with float32_sums():
                    return self._search(queries, reference, count, masked)
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
            # Free memory outside the `except` block, where the error's traceback no longer holds on to tensors.
            self.resident.clear()
            torch.cuda.empty_cache()
            self.allowance //= 2
            if self.allowance < MIN_ALLOWANCE:
                raise EverykError(
                    f"The GPU on {platform.node()} has no memory left, even for the smallest block. "
                    f"`nvidia-smi` shows what holds it. Free some, or give {option('device', 'cpu')}."
                )

    def _search(self, queries: HostRows, reference: HostRows, count: int, masked: bool) -> tuple[Array, Array]:
        """Multiply by one slab of the reference at a time, and keep the smallest products so far."""
        working, rows, n = min(self.allowance // 3, MAX_WORKING_BYTES), reference.values, len(reference.group)
        resident, batch = self._resident_rows(reference, self.allowance - working), self._upload(queries.values)
        step = max(ROW_MULTIPLE, _round_down_rows(working // (PRODUCT_BYTES * len(batch) + rows[0].nbytes)))
        groups = self._upload(queries.group) if masked else None
        values, positions = [], []
        for start, stop in itertools.pairwise(sorted({*range(0, len(rows), step), len(resident), len(rows)})):
            products = batch @ (resident[start:stop] if start < len(resident) else self._upload(rows[start:stop])).T
            products[:, n - start :] = math.inf
            if groups is not None:
                slab_groups = self._upload(reference.group[start:stop])
                products[:, : len(slab_groups)].masked_fill_(groups[:, None] == slab_groups, math.inf)
            value, position = smallest_per_row(products, count)
            del products  # Otherwise two slabs of products would be held at once.
            values.append(value)
            positions.append(position + start)
            if len(values) > 1:
                value, at = smallest_per_row(torch.cat(values, dim=1), count)
                values, positions = [value], [torch.cat(positions, dim=1).gather(1, at)]
        return values[0].float().contiguous().cpu().numpy(), positions[0].int().contiguous().cpu().numpy()

    def _resident_rows(self, reference: HostRows, room: int) -> Tensor:
        """Return as many of the reference's rows as fit `room` bytes on the GPU, evicting others if need be."""
        if reference not in self.resident:
            rows = reference.values[: _round_down_rows(room // reference.values[0].nbytes)]
            if rows.nbytes + sum(other.nbytes for other in self.resident.values()) > room:
                self.resident.clear()
            self.resident[reference] = self._upload(rows)
        return self.resident[reference]

    def _upload(self, array: Array) -> Tensor:
        """Copy an array to the GPU.

        Copies block, and all work is on one stream, so nothing is read or freed too early.
        """
        return torch.from_numpy(array).to(self.device)

    def _free_bytes(self) -> int:
        """Return the device's free memory, including what PyTorch has cached but does not use."""
        if self.device.type == "cpu":
            return int(psutil.virtual_memory().available)
        return int(torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated())


def smallest_per_row(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` smallest values of each row, in no order, and their columns.

    `topk` alone would read a long row several times. So the row is folded into LAYERS layers, and the values that lie
    above each other form a stack. The `count` smallest values all lie in the `count` stacks with the smallest minima,
    and only those stacks are searched.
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
    """Make cuBLAS add in float32 within this context, and restore the settings, which the whole process shares.

    A setting that is off already is left alone, so that any options that go with it are kept.
    """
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
    """Recognise a lack of memory. PyTorch has an error class for it, but CUDA and cuBLAS have only messages."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
