"""What holds for every predictor."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from everyk.errors import EverykError
from everyk.options.choices import PREDICTORS
from everyk.studies.local_k import predictors
from everyk.studies.local_k.predictors import FITS, regression
from studies.local_k.predictors.planted import K, around, noise, plant

every_predictor = pytest.mark.parametrize("name", FITS)


@pytest.fixture(autouse=True)
def short_evolution(monkeypatch):
    monkeypatch.setattr(
        regression, "GENETIC_SEARCH", regression.GENETIC_SEARCH | {"population_size": 60, "generations": 2}
    )


@pytest.fixture(scope="module")
def mixed():
    return plant(lambda rows: around(50 * rows.numeric[:, 0]) | noise(rows, 0.05), 300, 5, (3, 8), n_classes=3)


def test_every_named_predictor_but_the_oracle_is_in_the_table():
    assert list(FITS) == [name for name in PREDICTORS if name != "oracle"]


@every_predictor
def test_an_answer_does_not_depend_on_the_batch_nor_on_pickling(name, mixed):
    model, applied = predictors.fit(name, mixed.training), replace(mixed.training, rows=None)
    whole, copy = model(mixed.held_out, applied), pickle.loads(pickle.dumps(model))
    batches = np.split(np.random.default_rng(0).permutation(200), [0, 1, 2, 5, 22, 87])
    for batch in batches:
        part = copy(mixed.held_out[batch], applied)
        assert np.array_equal(part.k_index, whole.k_index[batch])
        assert np.array_equal(part.predicted, whole.predicted[batch]) if name == "per-class" else part.predicted is None


@every_predictor
def test_fits_on_threads_agree(name, mixed):
    def answer(_):
        return predictors.fit(name, mixed.training)(mixed.held_out, mixed.training).k_index

    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(*pool.map(answer, range(2)))


@every_predictor
@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(lambda rows: noise(rows, 0), id="no good k"),
        pytest.param(lambda rows: noise(rows, 1), id="every k good"),
        pytest.param(lambda rows: noise(rows)[:, :1], id="one k"),
        pytest.param(lambda rows: (np.arange(len(rows)) == 3)[:, None] & (K == 9), id="one row with a good k"),
        pytest.param(lambda rows: np.tile(K == 9, (len(rows), 1)), id="the same good k for all"),
    ],
)
def test_chooses_the_k_of_fixed_where_there_is_nothing_to_learn(name, pattern):
    case = plant(pattern, n=40, levels=(3,), n_classes=1)
    choice = predictors.fit(name, case.training)(case.held_out, case.training)
    assert choice.k_index.tolist() == [case.training.good.sum(axis=0).argmax()] * 200
    assert choice.predicted.tolist() == [0] * 200 if name == "per-class" else choice.predicted is None


AWKWARD = {
    "two rows": {"n": 2},
    "one class": {"n": 30, "n_classes": 1},
    "a class for each row": {"n": 30, "n_classes": 100},
    "no numeric column": {"n": 30, "p": 0, "levels": (2, 3)},
    "two distinct rows": {"n": 100, "p": 0, "levels": (2,)},
    "constant columns": {"n": 30, "p": 0, "levels": (1, 1)},
    "no column": {"n": 30, "p": 0},
    "mostly unseen categories": {"n": 100, "levels": (10_000, 150)},
    "wide": {"n": 50, "p": 500, "levels": (4,) * 100},
}


@every_predictor
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", AWKWARD)
def test_answers_with_a_small_model_on_awkward_rows(name, shape):
    case = plant(noise, **AWKWARD[shape])
    model = predictors.fit(name, case.training)
    k_index = model(case.held_out, case.training).k_index
    assert k_index.shape == (200,)
    assert set(k_index) <= set(range(len(K)))
    assert len(pickle.dumps(model)) < 1_500_000


def test_genetic_without_gplearn_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "gplearn", None)
    predictors.check_available(["fixed", "local"])
    with pytest.raises(EverykError, match=r'pip install "\.\[genetic\]"'):
        predictors.check_available(["fixed", "genetic"])


def test_a_misspelt_name_is_corrected(mixed):
    with pytest.raises(EverykError, match="Did you mean 'local'"):
        predictors.fit("locale", mixed.training)
