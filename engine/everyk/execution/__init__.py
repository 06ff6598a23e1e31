"""Running studies: splits of the rows, plans that cut a search into steps, and Dask on threads or a cluster."""
