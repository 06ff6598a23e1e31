"""The most memory that a call takes."""

import tracemalloc
from unittest.mock import patch


def peak_of(function):
    """Return what `function` returns, and the most bytes that it held at once."""
    # pathlib interns the parts of every path, and now and then Python rebuilds its table of interned strings for that.
    # The new table takes megabytes, and earlier tests decide when it is due, so nothing is interned meanwhile.
    with patch("sys.intern", str):
        tracemalloc.start()
        try:
            return function(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
