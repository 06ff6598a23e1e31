"""Limits on an input's size, far above real use. An input past them is a mistake, refused before it fills memory."""

from everyk.errors import EverykError

COLUMNS = 100_000
SPARSE_COLUMNS = 2**31 - 1
CLASSES = 100_000
NAME_LENGTH = 1_000
"""The most characters in a class name or an identifier. A longer one is a sign of the wrong column."""
LINE_BYTES = 8 * 2**20
UNPACKED_BYTES = 4 * 2**30
"""The largest file of a format that is read whole: text, a workbook or `.npz`."""


def check_columns(count: int, source: str, sparse: bool = False) -> None:
    """Refuse an input that has too many columns."""
    if count > (limit := SPARSE_COLUMNS if sparse else COLUMNS):
        raise EverykError(f"{source} has {count:,} columns; the limit is {limit:,}. Is each example a row?")


def check_unpacked(size: int, source: str) -> None:
    """Refuse a file that has too many bytes, once it is unpacked, to be read whole."""
    if size > UNPACKED_BYTES:
        raise EverykError(
            f"{source} holds over {UNPACKED_BYTES / 2**30:g} GiB, the limit for a format that is read whole. "
            "Save it as Parquet, .npy or Zarr, which are streamed."
        )
