"""Dask: block plans within a memory budget, graphs, and the life of the scheduler."""
