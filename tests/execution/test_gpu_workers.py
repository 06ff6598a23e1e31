"""A driver needs no GPU of its own to use its workers'."""

import os
import sys

import pytest
from distributed import Client

import everyk
from everyk import EverykError
from everyk.execution.cluster import Cluster
from everyk.search.backends import float16
from everyk.search.gpu import DEVICE_VARIABLE
from search.hard_data import drawn
from studies_in_small import assert_same

pytestmark = pytest.mark.integration

NO_GPU = "cuda:99"


def test_each_worker_uses_its_own_gpu(gpu, start_cluster, monkeypatch):
    (X, y), cluster, name = drawn(900, 24), start_cluster(), float16.Float16Products.name
    cluster.add_worker("--nthreads", "2")
    cluster.await_workers()
    monkeypatch.setenv(DEVICE_VARIABLE, NO_GPU)
    monkeypatch.setattr(float16, "PAYS_FROM", 1000)
    expected, on_cpu = everyk.sweep(X, y, k=5), everyk.EveryKClassifier(k=5).fit(X, y).predict(X[:3])
    with Client(cluster.address) as client:

        def on_worker(function):
            [answer] = client.run(function).values()
            return answer

        def count_searches():
            from everyk.search.gpu.card import Card

            smallest, Card.searches = Card.smallest, []
            Card.smallest = lambda *given: Card.searches.append(1) or smallest(*given)

        def searches():
            return on_worker(lambda: len(sys.modules["everyk.search.gpu.card"].Card.searches))

        assert_same(everyk.sweep(X, y, k=5), expected)
        assert not on_worker(lambda: "torch" in sys.modules)
        on_worker(count_searches)
        for device in ("cuda", "auto"):
            before = searches()
            assert_same(everyk.sweep(X, y, k=5, block=300, device=device), expected)
            assert searches() >= before + 3
        assert (everyk.EveryKClassifier(k=5, device="cuda").fit(X, y).predict(X[:3]) == on_cpu).all()

        on_worker(lambda: os.environ.update({DEVICE_VARIABLE: NO_GPU}))
        with pytest.raises(EverykError, match=r"tcp://127.0.0.1:\d+.*finds no GPU"):
            everyk.sweep(X, y, k=5, device="cuda")
        assert name not in everyk.sweep(X, y, k=5, device="auto", dry_run=True).search

        # As if it had joined after the driver had asked.
        monkeypatch.setattr(Cluster, "_device", lambda _, asked: asked)
        assert name in everyk.sweep(X, y, k=5, device="auto", dry_run=True).search
        assert_same(everyk.sweep(X, y, k=5, device="auto"), expected)
        with pytest.raises(EverykError, match="finds no GPU"):
            everyk.sweep(X, y, k=5, device="cuda")
