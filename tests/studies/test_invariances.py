"""What a result must not depend on, bit for bit."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import everyk
from everyk.options.choices import FUSIONS
from studies.awkward import CLASS_RULES, assert_same, cases, one_of, seeded, votings

ANY_CASE = st.one_of(cases(), cases(test=True), cases(grouped=True))
SEEDS = st.integers(0, 2**32).map(np.random.default_rng)


@seeded(30)
@given(ANY_CASE, SEEDS, one_of(["share", "all"]), one_of(["none", "balanced"]))
def test_the_order_of_the_rows_changes_nothing(case, rng, ties, class_weight):
    order = np.append(rng.permutation(case.n), np.arange(case.n, len(case.y)))
    X = case.X[order] if isinstance(case.X, np.ndarray) else case.X.iloc[order].reset_index(drop=True)
    shuffled = replace(case, X=X, y=case.y[order], group=None if case.group is None else case.group[order])
    before, after = (
        one.run(everyk.sweep, rules=CLASS_RULES, ties=ties, class_weight=class_weight) for one in (case, shuffled)
    )
    if not case.tested:
        after = after.isel(example=np.argsort(order[after.example]))
    assert_same(before, after, ["correct", "predicted", "support", "distance"])


@seeded(30)
@given(ANY_CASE, votings(), st.booleans())
def test_the_names_of_the_classes_change_nothing(case, voting, folded):
    renamed = replace(case, y=np.array([name and {"a": "z", "b": "x", "c": "y", "d": "w"}[name] for name in case.y]))
    options = voting | {
        "vote_ties": "nearest",
        "rules": CLASS_RULES,
        "folds": 3 if folded and not case.tested else None,
    }
    before, after = (one.run(everyk.sweep, **options) for one in (case, renamed))
    assert_same(before, after, ["correct", "neighbour", "distance", "fold"])


@seeded(30)
@given(ANY_CASE, votings(), st.booleans(), st.integers(1, 9), st.integers(1, 3), st.data())
def test_blocks_workers_and_the_largest_k_change_nothing(case, voting, folded, block, workers, data):
    options = voting | {"rules": CLASS_RULES, "folds": 3 if folded and not case.tested else None}
    whole = case.run(everyk.sweep, **options, workers=1)
    k = sorted(data.draw(st.sets(one_of(whole.k.values.tolist()), min_size=1, max_size=3)))
    part = case.run(everyk.sweep, **options, k=k, block=block, workers=workers)
    assert_same(whole.sel(k=k, nth=part.nth), part)


@seeded(12)
@given(cases(rows=(20, 30)), one_of(["share", "order"]), one_of([{}, {"keep": 4}, {"subspace": "half"}]))
def test_bagging_depends_on_neither_blocks_nor_the_rest_of_the_study(case, ties, more):
    options = {"repeats": 2, "replicas": 9, "ties": ties, "rules": list(FUSIONS)[: -1 if more else None], **more}
    alone = case.run(everyk.bag, **options, sizes=[12], k=[2], block=9, workers=2)
    among = case.run(everyk.bag, **options, sizes=[10, 12], k=[9, 2], features=["half", "all"], workers=1)
    assert_same(
        alone,
        among.isel(trial=(among.train_size == 12) & (among.features == "all"), k_choice=[1]),
        ["correct", "predicted", "support", "tested", "vetoed", "k"],
    )
