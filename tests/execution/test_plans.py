"""Every plan gives the same neighbours, keeps the workers busy, and keeps its tasks short."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import everyk
from everyk.execution import plans
from everyk.execution.inputs import TaskInputs
from everyk.search.budget import MINUTE, Budget
from everyk.search.index import Index
from everyk.studies.base.request import Request
from search.brute import assert_exact
from search.hard_data import drawn
from slow_cases import slow_except
from spying import spy
from studies_in_small import FUNCTIONS, OPTIONS, assert_same, table

ROWS = 6200
UNSHARDED = ("tune", "value")
"""These cut their work into tasks themselves, without a plan."""


@pytest.fixture
def small_shards(monkeypatch):
    """Tasks of a few hundred rows count as a minute's work."""
    monkeypatch.setattr(plans, "MIN_SHARD_ROWS", 50)
    return lambda operations: monkeypatch.setattr(plans, "MINUTE", operations)


@cache
def checked_sweep(twist):
    """A sweep's options, and its result, of which every query has been checked by brute force."""
    (X, y), group = drawn(ROWS, 10, twist), np.arange(ROWS) // 3
    options = {"X": X, "y": y, "k": [1, 7], "rules": "majority", "group": group, "copies": "vote"}
    assert_exact(result := everyk.sweep(**options), X, y, group=group, checked=ROWS)
    return options, result


@pytest.mark.parametrize("twist", slow_except(["grid", "sorted"], "grid"))
@pytest.mark.parametrize("plan", plans.PLANS, ids=lambda plan: plan.__name__)
def test_every_query_is_exact_under_every_plan(plan, twist, small_shards, monkeypatch):
    (options, expected), block = checked_sweep(twist), 350 if "Symm" in plan.__name__ else 2100
    monkeypatch.setattr(plans, "PLANS", [plan])
    small_shards(1e7)
    assert plan.name in everyk.sweep(**options, block=block, dry_run=True).search
    assert_same(everyk.sweep(**options, block=block), expected)


@pytest.mark.parametrize("twist", slow_except(["grid", "sorted"], "grid"))
def test_every_query_is_exact_in_shards_of_several_slabs(twist, small_shards, monkeypatch):
    options, expected = checked_sweep(twist)
    monkeypatch.setattr(plans, "PLANS", [plans.ShardedSymmetric])
    monkeypatch.setattr(plans, "MAX_PAIRED_SHARDS", 4)
    small_shards(1e7)
    shards = spy(monkeypatch, plans, "_search_shard_pair")
    assert_same(everyk.sweep(**options, block=350), expected)
    assert len(shards) in (3 * 4 // 2, 4 * 5 // 2)


@pytest.mark.parametrize("kind", [kind for kind in FUNCTIONS if kind not in UNSHARDED])
def test_every_study_with_a_plan_can_be_sharded(kind, small_shards, monkeypatch):
    options = OPTIONS[kind] | ({"sizes": "50%", "repeats": 1} if kind == "bag" else {})
    expected = FUNCTIONS[kind](table(), **options)
    small_shards(3e5)
    shards = spy(monkeypatch, Index, "shard")
    assert_same(FUNCTIONS[kind](table(), **options, block=300), expected)
    assert shards


@pytest.mark.parametrize("plan", [plans.Sharded, plans.ShardedSymmetric], ids=lambda plan: plan.__name__)
def test_a_sharded_run_resumes_under_other_shards(plan, small_shards, monkeypatch, tmp_path):
    X, y = drawn(ROWS, 10)
    expected = everyk.sweep(X, y, k=5, copies="vote")  # A search for copies would take the interruption.
    options = {"k": 5, "copies": "vote", "block": 1600, "workers": 1, "out": tmp_path / "s.zarr"}
    monkeypatch.setattr(plans, "PLANS", [plan])
    small_shards(2e8 if plan is plans.ShardedSymmetric else 1e8)
    build, built = Index.searcher, []

    def interrupted(*given):
        built.append(True)
        if len(built) == 7:
            raise KeyboardInterrupt
        return build(*given)

    monkeypatch.setattr(Index, "searcher", interrupted)
    with pytest.raises(KeyboardInterrupt):
        everyk.sweep(X, y, **options)
    small_shards(2e8)
    assert_same(everyk.sweep(X, y, **options), expected)


def test_a_tree_that_does_not_fit_is_built_once_a_shard(monkeypatch):
    X, y = drawn(360_000, 3)
    built = spy(monkeypatch, Index, "_build")
    options = {"test": (X[:12_000], y[:12_000]), "copies": "vote", "k": 9, "workers": 1}
    tight = everyk.sweep(X, y, memory="16MB", block=1000, **options)
    assert len(built) == 2
    assert_same(tight, everyk.sweep(X, y, **options))


def planned(kind, rows, queries=None, columns=128, threads=100, memory=2e9):
    """The steps of a study that is too large to run. Plans read only the number of rows."""
    X, y = drawn(2000, columns)
    study = Request(kind, X, {"copies": "vote"}, y, test=(X, y) if queries else None).ready()
    data, numbers = study.graph.data, np.broadcast_to(np.int64(0), queries or rows)
    data.train = replace(data.train, row=np.broadcast_to(np.int64(0), rows))
    data.evaluated = replace(data.evaluated, row=numbers)
    limits = Budget(threads, int(memory), threads_per_process=1)
    layout = replace(study.layout, known=study.layout.known | {"example": numbers}, chunks=study.chunks(limits))
    return study.steps(TaskInputs(limits, {}), layout), limits


@pytest.mark.parametrize(("rows", "queries"), [(200_000, 4000), (200_000, 100), (100_000_000, 4096), (5_000_000, None)])
def test_all_workers_are_busy_with_short_tasks(rows, queries):
    steps, limits = planned("sweep", rows, queries, threads=16)
    operations = [step.cost.operations for step in steps.values()]
    assert max(operations) < min(1.6 * MINUTE, sum(operations) / 15)
    assert max(step.cost.memory for step in steps.values()) < limits.memory
    if not queries:
        assert {step.method.rpartition(", ")[2] for step in steps.values()} == {"", "sharded and symmetric"}


def test_rows_that_no_worker_can_keep_are_read_once_for_a_small_test_set():
    steps, _ = planned("sweep", 100_000_000, 20_000, threads=100)
    assert [name for name in steps if name.startswith("block")] == ["block-0"]
    assert sum(name.startswith("shard") for name in steps) >= 100


@pytest.mark.parametrize("kind", UNSHARDED)
def test_a_study_without_a_plan_spreads_over_many_workers(kind):
    X, y = drawn(30_000, 8)
    study, limits = Request(kind, X, {"copies": "vote"}, y).ready(), Budget(100, 2_000_000_000, threads_per_process=1)
    steps = study.steps(TaskInputs(limits, {}), replace(study.layout, chunks=study.chunks(limits))).values()
    operations = [step.cost.operations for step in steps]
    assert max(operations) < sum(operations) / 50
    assert max(step.cost.memory for step in steps) < limits.memory
