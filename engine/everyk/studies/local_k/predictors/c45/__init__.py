"""Quinlan's C4.5, release 8, with the defaults and tolerances of Weka's J48. Values may not be missing.

A tree on noisy labels can be thousands of nodes deep, so nothing here recurses, nor does pickling a `Tree`.
"""

from everyk.studies.local_k.predictors.c45.tree import Tree

__all__ = ["Tree"]
