"""Where results live: in memory, or in a Zarr store that survives being killed. All Zarr access to results is here."""
