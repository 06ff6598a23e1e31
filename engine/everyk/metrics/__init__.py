"""Distances. A metric is a module here that defines `METRIC`, under a name that `options/choices.py` lists."""
