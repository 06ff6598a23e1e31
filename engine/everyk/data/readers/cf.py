"""Zarr arrays that follow the CF conventions, as xarray's do: fill values, scales, offsets and times."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends.zarr import FillValueCoder

from everyk.arrays import Array
from everyk.data.streams import Streamed

PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def dimensions(array: Any) -> tuple[str, ...]:
    """The names of a Zarr array's dimensions, if it has any."""
    return tuple(getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def packing(array: Any) -> dict[str, Any]:
    """The attributes that say what a Zarr array's numbers stand for. A fill value of NaN changes nothing."""
    if array.dtype.kind not in "iuf":
        return {}
    found = {name: array.attrs[name] for name in PACKING if name in array.attrs}
    if isinstance(found.get("_FillValue"), str):
        found["_FillValue"] = FillValueCoder.decode(found["_FillValue"], array.dtype)
    if array.metadata.zarr_format == 2 and dimensions(array):  # There xarray keeps it as Zarr's own.
        found.setdefault("_FillValue", array.fill_value)
    return {name: value for name, value in found.items() if not np.all(pd.isna(value))}


def decoded(array: Any) -> Any:
    """A Zarr array with the values that xarray reads from it. A matrix stays on disk."""
    attrs = packing(array)
    if array.ndim == 1 and " since " in str(array.attrs.get("units")):
        times = {name: array.attrs[name] for name in ("units", "calendar") if name in array.attrs}
        # Times in a calendar that NumPy lacks stay numbers, which have the same order.
        with suppress(ValueError):
            return _decode(array[:], attrs | times)
    if array.ndim == 1 and attrs:
        values = _decode(stored := array[:], attrs)
        return stored if np.array_equal(values, stored) else values  # Whole classes and identifiers stay whole.
    if array.ndim != 2 or not attrs:
        return array
    dtype = _decode(np.zeros((1, 1), array.dtype), attrs).dtype
    return Streamed(array.shape, dtype, lambda start, stop: _decode(array[start:stop], attrs))


def _decode(stored: Array, attrs: dict[str, Any]) -> Array:
    variable = xr.Variable(("row", "column")[: stored.ndim], stored, attrs)
    times = xr.coders.CFDatetimeCoder(use_cftime=False)
    return xr.decode_cf(xr.Dataset({"value": variable}), decode_times=times, decode_timedelta=False)["value"].values
