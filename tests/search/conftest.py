import pytest

from everyk.search import searcher
from everyk.search.backends import backend
from everyk.search.backends.backend import Exhaustive
from everyk.search.backends.kd_tree import KdTree
from everyk.search.backends.products import Float32Products
from everyk.search.duplicates import CollapsedSearcher
from everyk.search.neighbours import Neighbours
from spying import spy


@pytest.fixture
def paths(monkeypatch):
    """A function that names the fast paths taken so far."""
    calls = {
        "sample": spy(monkeypatch, backend, "trim_all"),
        "symmetric": spy(monkeypatch, Exhaustive, "shortlist_both"),
        "tree": spy(monkeypatch, KdTree, "shortlist"),
        "duplicates": spy(monkeypatch, CollapsedSearcher, "search"),
        "slabs": spy(monkeypatch, Neighbours, "merged"),
        "products": spy(monkeypatch, Float32Products, "offer"),
        "again": spy(monkeypatch, searcher, "limit_above"),
    }
    return lambda: {name for name, seen in calls.items() if seen}
