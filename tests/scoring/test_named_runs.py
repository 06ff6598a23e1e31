import pytest

import everyk


@pytest.fixture(scope="module")
def runs():
    metrics = {"straight": "euclidean", "city": "manhattan"}
    return {name: everyk.sweep("uci:glass", k=3, metric=metric) for name, metric in metrics.items()}


def test_a_dict_names_the_runs_and_changes_no_figure(runs):
    named, plain = everyk.compare(runs), everyk.compare(runs.values())
    assert dict(zip(named["run"], named["settings"], strict=True)) == {
        "straight": "metric=euclidean",
        "city": "metric=manhattan",
    }
    assert named.drop(columns=["run", "study"]).equals(plain.drop(columns=["run", "study"]))
    assert runs["city"].attrs["study"] == "sweep"


def test_a_name_may_hold_several_data_sets(runs):
    iris = everyk.sweep("uci:iris", k=3)
    ranking = everyk.compare({name: [result, iris] for name, result in runs.items()})
    assert set(zip(ranking["dataset"], ranking["run"], strict=True)) == {
        (d, n) for d in ("glass", "iris") for n in runs
    }


def test_tables_take_the_names_too(runs):
    assert list(everyk.tables.recommendation(runs)["study"]) == list(runs)


def test_what_is_no_result_is_refused(runs):
    with pytest.raises(everyk.EverykError, match="not an everyk result"):
        everyk.compare(runs | {"stored": "run.zarr"})


def test_the_command_takes_a_name_for_each_store(command):
    command("sweep", "uci:glass", "--k", 3, "--metric", "euclidean,manhattan", "--out", "runs")
    words = ["compare", "runs/euclidean.zarr", "runs/manhattan.zarr", "--format", "csv", "--names"]
    lines = command(*words, "straight,city").out.splitlines()[1:]
    assert {(line.split(",")[1], "manhattan" in line) for line in lines} == {("straight", False), ("city", True)}
    for wrong in ("one", "same,same", "a,b,c"):
        assert "2 different names" in command(*words, wrong, code=2).err
