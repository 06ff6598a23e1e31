"""One model behind the estimators and the commands: how it reads, where it answers, and what it keeps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import everyk
from everyk import EveryKClassifier, EverykError, EveryKRegressor, NeighboursTransformer
from everyk.data import batches
from everyk.execution.schedulers import local_budget
from everyk.search.index import Index
from everyk.search.searcher import Searcher
from everyk.studies.predict import steps
from peak_memory import peak_of
from spying import spy

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=200)
ROWS = pd.DataFrame(
    {
        "town": RNG.choice(["Ayr", "Ely", "Rye"], 200),
        "pay": RNG.normal(size=200) * 900 + 500 * Y,
        "kids": RNG.integers(4, size=200),
        "owner": RNG.random(200) < 0.3 + 0.2 * Y,
    }
)
X, NEW, Y = ROWS[:160], ROWS[160:], Y[:160]
ODD = NEW.assign(pay=NEW.pay.mask(NEW.index % 5 == 0), town=NEW.town.mask(NEW.index % 7 == 0, "Hove"))
NUMBERS = X[["pay", "kids"]].to_numpy(float)
TUNING = {"scales": "minmax,rank", "metrics": "manhattan,euclidean", "k": "1,5,15", "folds": 2, "peers": "none"}


@pytest.fixture(scope="module")
def tuning():
    return everyk.tune(X, Y, **TUNING, leave_out="none")


def test_every_form_of_new_rows_gets_the_same_bits(tmp_path, monkeypatch):
    model = EveryKClassifier(5, "inverse").fit(X, Y)
    for new in (NEW, ODD):
        expected, shuffled = model.predict_proba(new), new.iloc[:, ::-1].assign(note="unused")
        shuffled.to_parquet(tmp_path / "new.parquet")
        for form in (shuffled, shuffled.to_dict("records"), tmp_path / "new.parquet"):
            np.testing.assert_array_equal(model.predict_proba(form), expected)
        with monkeypatch.context() as patch:
            patch.setattr(batches, "FEW_CELLS", 0)
            np.testing.assert_array_equal(model.predict_proba(new.to_dict("records")), expected)
    parsed = spy(monkeypatch, batches, "open_test")
    model.predict(NEW[:1]), model.predict([{**NEW.iloc[0], "pay": None}])
    assert not parsed
    with pytest.raises(EverykError, match="lacks the training set's columns 'pay'"):
        model.predict(NEW.drop(columns="pay").to_dict("records"))
    assert everyk.predict((X, Y), NEW.to_dict("records"), k=1).equals(
        everyk.predict((X, Y), NEW.reset_index(drop=True), k=1)
    )


@pytest.mark.parametrize("form", [None, "%d-%m-%Y", "%Y-%m-%d %H:%M:%S"])
def test_dates_and_identifiers_are_read_alike_the_short_way(form, monkeypatch):
    days = pd.Series(pd.Timestamp("1969-06-01 07:30") + pd.to_timedelta(np.arange(200) * 97, "h"))
    rows = ROWS.assign(joined=days.dt.strftime(form) if form else days, id=[f"n{at}" for at in range(200)])
    model, parsed = EveryKClassifier(5, "inverse").fit(rows[:160], Y), spy(monkeypatch, batches, "open_test")
    tables = [model.predict_table(new) for new in (rows[160:], rows[160:].to_dict("records"))]
    assert not parsed
    monkeypatch.setattr(batches, "FEW_CELLS", 0)
    expected = model.predict_table(rows[160:])
    assert parsed
    for table in tables:
        pd.testing.assert_frame_equal(table.set_axis(expected.index), expected, check_exact=True)


def test_one_index_serves_queries_of_either_float_and_with_gaps(monkeypatch):
    rows, new = NUMBERS.astype(np.float32), NUMBERS[:20] + 1e-6
    new[3, 0], built = np.nan, spy(monkeypatch, Searcher, "__init__")
    model = EveryKRegressor(3, "inverse", scale="none").fit(rows, Y)
    answers = [model.predict(batch) for batch in (rows[:20], new[4:], new)]
    assert len(built) == 1
    wide = EveryKRegressor(3, "inverse", scale="none").fit(rows.astype(float), Y)
    np.testing.assert_array_equal(np.concatenate(answers[1:]), wide.predict(np.vstack([new[4:], new])))


def test_named_numbers_may_come_in_any_order():
    model = EveryKRegressor(3, "majority").fit(X[["pay", "kids"]], Y)
    np.testing.assert_array_equal(model.predict(NEW[["owner", "kids", "pay"]]), model.predict(NEW[["pay", "kids"]]))


@pytest.mark.parametrize("options", [{}, {"missing": "max"}, {"metric": "gower"}, {"metric": "hamming"}], ids=str)
def test_a_row_is_answered_alone_as_in_any_batch(options):
    model = EveryKClassifier(6, "inverse", calibrate=True, coverage=0.8, **options).fit(X, Y)
    alone = pd.concat([model.predict_table(ODD[at : at + 1]) for at in range(12)])
    together = model.predict_table(ODD)[:12]
    pd.testing.assert_frame_equal(alone.drop(columns="example"), together.drop(columns="example"), check_exact=True)


@pytest.mark.parametrize("top", [None, 2])
def test_a_table_is_the_same_in_parts(top, monkeypatch):
    model = EveryKClassifier(6, "inverse", calibrate=True, coverage=0.8).fit(X, Y)
    whole = model.predict_table(ODD, top)
    monkeypatch.setattr("everyk.studies.predict.table.CELLS", 0)
    monkeypatch.setattr("everyk.studies.predict.table.LEAST_ROWS", 7)
    pd.testing.assert_frame_equal(model.predict_table(ODD, top), whole, check_exact=True)


def test_a_random_tie_break_ignores_the_order_of_the_batch():
    forwards, backwards = (everyk.predict((X, Y), new, k=2, vote_ties="random") for new in (NEW, NEW[::-1]))
    assert forwards.predicted.equals(backwards.predicted[::-1])
    assert not forwards.predicted.equals(everyk.predict((X, Y), NEW, k=2, vote_ties="first").predicted)


def test_steps_give_the_bits_of_the_kept_index(tuning, monkeypatch):
    models = EveryKClassifier(calibrate=True, coverage=0.8).fit(X, Y, from_=tuning), EveryKRegressor(4, coverage=0.8)
    asks = [ask for model in (models[0], models[1].fit(X, Y)) for ask in (model.predict_table, model.explain)]
    runs = spy(monkeypatch, steps, "execute")
    expected = [ask(ODD) for ask in asks]
    assert not runs
    monkeypatch.setattr(steps.KeptSearch, "needs_steps", True)
    for ask, table in zip(asks, expected, strict=True):
        pd.testing.assert_frame_equal(ask(ODD), table, check_exact=True)
    assert runs


def test_a_search_that_would_break_the_budget_runs_as_steps_which_check_it(tuning, monkeypatch):
    blend, runs = EveryKClassifier().fit(X, Y, from_=tuning), spy(monkeypatch, steps, "execute")
    with monkeypatch.context() as patch:  # The cache now holds the index of any one member, but not those of all.
        patch.setattr(Index, "row_bytes", local_budget(blend._running()).cache_bytes // len(X))
        EveryKClassifier(5, "inverse").fit(X, Y).predict(NEW)
        assert not runs
        blend.predict(NEW)
        assert runs
    rows = RNG.normal(size=(30_000, 2))
    with pytest.raises(EverykError, match="The run needs"):
        everyk.predict((rows, rows[:, 0] > 0), rows, k=3000, block=30_000, memory="16MB", workers=1)


def test_an_earlier_run_becomes_an_estimator(tuning, tmp_path, monkeypatch):
    everyk.sweep(X, Y, k="2-9", metric="manhattan", scale="standard", out=(store := tmp_path / "s.zarr"))
    assert tuning.blended.sum() > 1
    for run in (tuning, store):
        searches = spy(monkeypatch, Searcher, "search")
        model = EveryKClassifier().fit(X, Y, from_=run)
        assert not searches
        for ours, theirs in ((model.predict_table, everyk.predict), (model.explain, everyk.explain)):
            pd.testing.assert_frame_equal(ours(ODD), theirs((X, Y), ODD, from_=run, vote_ties="first"))
    model = EveryKClassifier(30, scale="rank").fit(X, Y, from_=store)
    assert (model.k_, model.scale_, model._model.members[0].settings.metric) == (30, "rank", "manhattan")
    for parameters, message in (({"k": "1-5"}, "not several"), ({"tune": True}, "tune would have no effect")):
        with pytest.raises(EverykError, match=message):
            EveryKClassifier(**parameters).fit(X, Y, from_=store)


def test_one_k_and_one_rule_need_no_search_and_k_may_be_all_rows(monkeypatch):
    searches = spy(monkeypatch, Searcher, "search")
    model = EveryKRegressor(len(X), "majority").fit(NUMBERS, Y)
    assert (searches, model.scale_, hasattr(model, "sweep_")) == ([], "minmax", False)
    np.testing.assert_allclose(model.predict(NUMBERS[:2]), Y.mean())
    assert EveryKClassifier(1, "majority").fit([[1.0]], ["a"]).predict([[5]]).tolist() == ["a"]
    with pytest.raises(EverykError, match="k=161 is too large"):
        EveryKClassifier(len(X) + 1, "majority").fit(X, Y)


@pytest.mark.parametrize("form", [np.array, lambda rows: pd.DataFrame(rows[:, :1].copy()), csr_array])
def test_a_model_does_not_change_with_the_callers_rows(form):
    rows = np.c_[NUMBERS, np.zeros((len(X), 30))]
    given, new = form(rows), form(rows[:9] * 1.01)
    model = EveryKRegressor(3, "inverse").fit(given, Y)
    expected = pickle.loads(pickle.dumps(model)).predict(new)
    (given.iloc if isinstance(given, pd.DataFrame) else given.data if isinstance(given, csr_array) else given)[:] = 7
    np.testing.assert_array_equal(model.predict(new), expected)


@pytest.mark.parametrize("ids", [np.arange(160), [f"n{at}" for at in range(160)]])
def test_an_identifier_changes_no_answer_and_names_the_rows(ids):
    frame = X[["pay", "kids"]].assign(id=ids)
    for model in (EveryKRegressor("1-5"), NeighboursTransformer()):
        np.testing.assert_array_equal(model.fit(frame, Y).kneighbors(frame), model.fit(NUMBERS, Y).kneighbors(NUMBERS))
    lines = EveryKRegressor(1, "majority").fit(frame, Y).explain(frame[:3])
    assert lines.id.tolist() == lines.neighbour_id.tolist() == list(ids[:3])


def test_an_explanation_counts_the_class_weights():
    model = EveryKClassifier(7, "inverse", class_weight={2: 3}).fit(X, Y)
    sums = model.explain(NEW).pivot_table("weight", "example", "label", "sum", fill_value=0)
    np.testing.assert_allclose(sums, model.predict_proba(NEW))


def test_memory_follows_the_neighbours_and_not_the_classes():
    label = np.arange(4000) // 2
    rows = RNG.normal(size=(2000, 4))[label] + RNG.normal(size=(4000, 4)) / 30
    how = {"k": 3, "top": 3, "coverage": 0.5, "task": "classification", "copies": "vote"}
    everyk.predict((rows, label), rows[:9], **how)
    _, peak = peak_of(lambda: everyk.predict((rows, label), rows, **how))
    assert peak < 8 * 4000 * 2000
