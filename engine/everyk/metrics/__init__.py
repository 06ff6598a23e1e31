"""Exact distances, and the transforms that prepare rows for them.

`distances` defines the metrics, `transform` learns scaling and imputation from training rows, and `fitted` joins the
two. `sparse` and `sparse_distances` do the same for sparse rows.
"""
