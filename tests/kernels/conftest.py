import pytest

from everyk.cluster import mirror
from everyk.kernels import search
from everyk.kernels.copies import Copies
from everyk.kernels.neighbours import Neighbours
from everyk.kernels.tree import Tree
from spying import spy


@pytest.fixture
def paths(monkeypatch):
    """A function that names the fast paths taken so far."""
    ranked = spy(monkeypatch, search, "rank", lambda form, *rest: form.product)
    rounds = spy(monkeypatch, search, "rank", lambda *args: (args[5].keys.shape[1], args[7].shape[1]))
    calls = {
        "sample": spy(monkeypatch, search, "trim_all"),
        "mirror": spy(monkeypatch, mirror, "collect_both"),
        "tree": spy(monkeypatch, Tree, "collect"),
        "copies": spy(monkeypatch, Copies, "dealt"),
        "slabs": spy(monkeypatch, Neighbours, "merged"),
        "products": ranked,
    }

    def taken():
        again = any(capacity > 2 * search.capacity_for(depth) for capacity, depth in rounds)
        return {name for name, seen in (calls | {"again": [again]}).items() if any(seen)}

    return taken
