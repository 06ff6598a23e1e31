"""Every public function has a real signature, held to the option models, and a docstring whose example runs."""

import doctest
import inspect
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

import pytest

import everyk
from everyk import EverykError
from everyk.options import Location, Several
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.registry import all_studies, study_named
from everyk.studies.bag import Bag
from everyk.studies.predict import Assurance, Prediction

PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("everyk."): getattr(module, name)
    for module in (everyk, everyk.tables, everyk.report)
    for name in module.__all__
    if callable(getattr(module, name)) and name != "EverykError"
}
PUBLIC["kneighbors"] = everyk.EveryKClassifier.kneighbors
OPTIONS = {study.name: (study.options, Reading, Running) for study in all_studies()}
OPTIONS |= {"bag_draws": (Bag, Reading, Running), "load": (Reading,)}
OPTIONS |= {"predict": (Prediction, Assurance, Reading, Running), "explain": (Prediction, Reading, Running)}
ARGUMENTS = {"X", "y", "test", "queries", "out", "name", "train", "new", "from_", "data"}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_signature_has_just_the_options_of_its_models_with_their_defaults(name):
    expected = {option: field.default for group in OPTIONS[name] for option, field in group.model_fields.items()}
    if name in ("predict", "explain"):  # What is left out comes from the sweep.
        expected |= dict.fromkeys([*Prediction.model_fields, *Reading.model_fields])
    expected |= {"short": False} if name == "explain" else {}
    parameters = inspect.signature(PUBLIC[name]).parameters
    assert {option: each.default for option, each in parameters.items() if option not in ARGUMENTS} == expected


@pytest.mark.parametrize("estimator", [everyk.EveryKClassifier, everyk.EveryKRegressor, everyk.NeighboursTransformer])
def test_an_estimator_has_the_defaults_of_the_options(estimator):
    fields = study_named("sweep").options.model_fields | Running.model_fields
    shared = {name: value for name, value in estimator().get_params().items() if name in fields}
    shared.pop("class_weight", None)  # It is scikit-learn's.
    if estimator is everyk.NeighboursTransformer:
        assert shared.pop("scale") == "none"
    assert shared == {name: fields[name].default for name in shared}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_every_parameter_and_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, parameters = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name]).parameters
    sections = "\n".join(re.findall(r"Parameters\n-+\n(.*?)\n\n", text, re.DOTALL))
    entries = re.findall(r"^\*?(\w+(?:, \w+)*)(?: : .*)?\n    \S", sections, re.MULTILINE)
    assert sorted(", ".join(entries).split(", ")) == sorted(parameters.keys() - {"self"})
    assert not [each for each in parameters.values() if each.kind is each.VAR_KEYWORD]
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, None, None))
    assert (outcome.failed, outcome.attempted > 1) == (0, True)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_mistyped_option_gets_a_suggestion(name):
    with pytest.raises(EverykError, match=r"There is no option 'targt'\. Did you mean 'target'\?"):
        PUBLIC[name](*["uci:iris"] * (1 + (name in ("predict", "explain"))), targt="class")


def test_none_stands_for_the_default():
    nothing = dict.fromkeys(inspect.signature(everyk.sweep).parameters.keys() - {"X"})
    assert everyk.sweep("uci:iris", **nothing).identical(everyk.sweep("uci:iris"))


def test_a_signature_shows_what_a_user_may_pass_and_not_what_is_kept():
    types = {name: each.annotation for name, each in inspect.signature(everyk.bag).parameters.items()}
    assert types["replicas"] == int | None
    assert types["draw"] == str | int | None
    assert types["header"] == str | bool | None
    assert types["sizes"] == types["drop"] == Several | None
    assert types["labels"] == types["scheduler"] == Location | None
    assert types["group"] is Any


def test_the_stub_is_current():
    generate = runpy.run_path(Path(__file__).parents[2] / "docs" / "generate.py")
    assert generate["STUB"].read_text("utf-8") == generate["stub"](), "Run python docs/generate.py"


def test_the_package_exports_each_registered_study_and_nothing_by_accident():
    assert {study.name for study in all_studies()} <= set(everyk.__all__) <= set(dir(everyk))
    assert not hasattr(everyk, "STUDY")


def test_a_studys_function_is_there_before_any_heavy_library():
    code = "import sys, everyk; everyk.sweep, everyk.predict; print({'numpy', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert everyk.__version__ == project["version"]
