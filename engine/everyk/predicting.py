"""The name under which everyk 1.0.0 pickled `predict`."""

from everyk.api.predicting import predict

__all__ = ["predict"]
