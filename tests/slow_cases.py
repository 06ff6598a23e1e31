"""`make test` runs the representative cases of a costly test, and `make test-slow` runs the others."""

import pytest


def slow_except(cases, *quick):
    """The values of one parameter, each marked `slow` unless it is among `quick`."""
    assert quick and all(case in cases for case in quick)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
