"""The ways in from Python: functions that run studies, and scikit-learn estimators. `everyk` exports them."""

from everyk.api.functions import bag, bag_draws, local_k, sweep

__all__ = ["bag", "bag_draws", "local_k", "sweep"]
