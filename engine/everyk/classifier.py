"""The names under which everyk 1.0.0 pickled its classifier."""

from everyk.api.classifier import EveryKClassifier, _Weighted

__all__ = ["EveryKClassifier", "_Weighted"]
