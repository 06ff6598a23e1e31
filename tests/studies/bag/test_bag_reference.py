"""Bagging against a reference that builds and searches each replica."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import everyk
from studies.awkward import cases, one_of, seeded
from studies.bag.reference import Classifier, best_replicas, fuse, replicas_of, verdict


def bagged(case, running=None, **options):
    return case.run(everyk.bag, **options, **running or {}), list(case.run(everyk.bag_draws, **options))


def assert_verdict(trial, where, expected, own):
    assert trial["predicted"][where] in expected.allowed
    assert trial["correct"][where] == (trial["predicted"][where] == own)
    assert abs(trial["support"][where] - expected.shares.get(own, 0)) < 1e-9


def assert_trial_agrees(result, draw, problem, settings, options):
    trial, rules = {name: values.values for name, values in result.items()}, result.rule.values.tolist()
    np.testing.assert_array_equal(result.example[trial["tested"]], draw.test)
    assert np.isnan(trial["support"][~trial["tested"]]).all() and not trial["correct"][~trial["tested"]].any()
    single = Classifier(problem, settings, draw.train.tolist(), draw.train.tolist(), draw.columns)
    replicas, ks = replicas_of(problem, settings, draw), trial["k"].tolist()
    if options["keep"]:  # With fewer rows than places, out-of-bag accuracy has no definition.
        alone = replace(problem, test=None)
        assume(all(len(one.ranked(alone, row)) >= max(ks) for one in replicas for row in one.rows.keys() - one.members))
    kept = [best_replicas(replicas, k, options["keep"]) if options["keep"] else range(len(replicas)) for k in ks]
    lonely = [len({problem.labels[row] for row in replicas[r].members}) == 1 for some in kept for r in some]
    assert trial["one_class"] == pytest.approx(np.mean(lonely))
    for i, example in zip(np.flatnonzero(trial["tested"]), draw.test, strict=True):
        ranked = [one.ranked(problem, example) for one in (*replicas, single)]
        for at, k in enumerate(ks):
            estimates = [replicas[r].estimate(ranked[r], k) for r in kept[at]]
            floor = Fraction(options["floor"] or Fraction(1, 2 * k))
            assert trial["vetoed"][i, at] == (not any(fuse(estimates, "min", floor).values()))
            for r, rule in enumerate(rules):
                scores = single.estimate(ranked[-1], k) if rule == "single" else fuse(estimates, rule, floor)
                assert_verdict(trial, (i, at, r), verdict(scores, settings.vote_ties), problem.queries.labels[example])


@st.composite
def baggings(draw):
    replicas, size = draw(st.integers(1, 5)), draw(one_of(["100%", "4", "80%", "150%"]))
    replacing = size == "150%" or draw(st.booleans())
    return {
        "replicas": replicas,
        "draw": size,
        "replace": replacing,
        "stratify": draw(st.booleans()),
        "keep": draw(st.none() | st.integers(1, replicas)) if replacing or size != "100%" else None,
        "features": draw(one_of(["all", "half"])),
        "subspace": draw(one_of(["all", "half"])),
        "floor": draw(one_of([None, 0.3])),
        "ties": draw(one_of(["share", "order", "all"])),
        "vote_ties": draw(one_of(["abstain", "first", "random"])),
        "k": ["sqrt", draw(st.integers(1, 4))],
        "seed": draw(st.integers(0, 3)),
    }


@pytest.mark.parametrize(
    ("evaluation", "grouped"),
    [
        ("random", False),
        ("folds", True),
        ("test", False),
        pytest.param("random", True, marks=pytest.mark.slow),
        pytest.param("folds", False, marks=pytest.mark.slow),
        pytest.param("test", True, marks=pytest.mark.slow),
    ],
)
@seeded(20)
@given(data=st.data(), options=baggings(), block=one_of([None, 7]))
def test_bagging_agrees_with_the_reference(evaluation, grouped, data, options, block):
    case = data.draw(cases(test=evaluation == "test", grouped=grouped, rows=(16, 20)))
    if grouped and case.tested:
        case.group[case.n :] += case.n
    split = {"random": {"sizes": [7], "repeats": 2}, "folds": {"folds": 3}, "test": {}}[evaluation]
    result, draws = bagged(case, {"block": block, "workers": 1}, **options, **split)
    problem = case.problem()
    assert len(draws) == result.sizes["trial"]
    for number, draw in enumerate(draws):
        assert all(problem.may_vote(row, example) for row in draw.train for example in draw.test)
        assert_trial_agrees(result.isel(trial=number), draw, problem, case.settings(options), options)


@seeded(30)
@given(cases(rows=(8, 10)), st.integers(1, 5), st.booleans(), one_of(["share", "order"]), st.data())
def test_exact_is_the_mean_over_every_possible_replica(case, n, replacing, ties, data):
    size = data.draw(st.integers(1, 4 if replacing else n))
    options = {"ties": ties, "vote_ties": "abstain", "k": data.draw(st.integers(1, min(n, size)))}
    result, [draw] = bagged(case, sizes=[n], repeats=1, rules=["exact"], draw=size, replace=replacing, **options)
    problem, settings = case.problem(), case.settings(options)
    whole = Classifier(problem, settings, draw.train.tolist(), draw.train.tolist(), draw.columns)
    for example in draw.test:
        scores = whole.limit(whole.ranked(problem, example), options["k"], size, replacing)
        got = {name: values.values for name, values in result.sel(trial=0, example=example, rule="exact").items()}
        assert_verdict(got, 0, verdict(scores, "abstain"), problem.labels[example])
