"""C4.5 against Weka's J48, and on trees that J48's cases do not reach."""

import json
import pickle
import sys

import numpy as np
import pytest

from everyk.studies.local_k.predictors.c45 import Tree
from studies.local_k.predictors import j48


def figures(tree, case):
    """Leaves and size as J48 counts them: with a leaf for each category, even where no row takes it."""
    widths = [2] * case.numeric.shape[1] + [len(set(codes)) for codes in case.nominal[case.train].T]
    size = 1 + sum(widths[split.column] for split, _ in tree.forks.values())
    predicted = " ".join(map(str, tree.predict(case.numeric, case.nominal)))
    return {"leaves": size - len(tree.forks), "size": size, "predicted": predicted}


@pytest.mark.parametrize("name", j48.CASES)
def test_agrees_with_j48_on_the_tree_and_on_every_row(name):
    case = j48.load(name)
    tree = Tree.fit(case.numeric[case.train], case.nominal[case.train], case.label[case.train])
    assert figures(tree, case) == json.loads(j48.RECORD.read_text())[name]


def test_an_unseen_category_gets_the_majority_of_its_node():
    codes = np.repeat([0, 1, 2], [10, 30, 10])[:, None]
    tree = Tree.fit(np.empty((50, 0)), codes, 7 + codes[:, 0])
    assert tree.predict(np.empty((5, 0)), np.array([[0], [1], [2], [3], [-1]])).tolist() == [7, 8, 9, 8, 8]


def test_a_column_of_identifiers_does_not_displace_a_real_one():
    row = np.arange(200)
    tree = Tree.fit(row[:, None] / 200, row[:, None] // 2, row >= 100)
    assert [split.column for split, _ in tree.forks.values()] == [0]


def test_a_tree_deeper_than_the_recursion_limit_grows_predicts_and_pickles():
    """Each split peels one stripe off an end, so the tree is a chain."""
    stripes = sys.getrecursionlimit() + 50
    row = np.arange(26 * stripes)
    numeric, nominal, label = row[:, None] / len(row), np.empty((len(row), 0), np.int32), row // 26 % 2
    tree = pickle.loads(pickle.dumps(Tree.fit(numeric, nominal, label)))
    depth = {0: 0}
    for node, (_, children) in tree.forks.items():
        depth |= dict.fromkeys(children.values(), depth[node] + 1)
    assert max(depth.values()) > sys.getrecursionlimit()
    assert np.array_equal(tree.predict(numeric, nominal), label)
