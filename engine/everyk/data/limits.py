"""Bounds far above real use. Past them an input is a mistake, and is refused before it fills the memory."""

from everyk.errors import EverykError

COLUMNS = 100_000
SPARSE_COLUMNS = 2**31 - 1
CLASSES = 100_000
NAME_LENGTH = 1_000
"""Characters in a class name or an identifier. A longer one is a sign of the wrong column."""
LINE_BYTES = 8 * 2**20
UNPACKED_BYTES = 4 * 2**30
"""Of a format that is read whole: text, a workbook or `.npz`."""


def check_columns(count: int, name: str, sparse: bool = False) -> None:
    if count > (limit := SPARSE_COLUMNS if sparse else COLUMNS):
        raise EverykError(f"{name} has {count:,} columns; the limit is {limit:,}. Is each example a row?")


def check_unpacked(size: int, name: str) -> None:
    if size > UNPACKED_BYTES:
        raise EverykError(
            f"{name} holds over {UNPACKED_BYTES / 2**30:g} GiB, the limit for a format that is read whole. "
            "Save it as Parquet, .npy or Zarr, which are streamed."
        )
