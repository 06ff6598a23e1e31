"""Cleaning: the wrong labels, duplicates, label conflicts, leaks and outliers of a data set, from one run.

The run sweeps the training rows, finds the neighbours of any test rows, and asks a linear model for a second opinion.
Every fault is then read from its result, as the audit and the lists of copies and outliers are from any sweep or graph.

`labels/` has the models that judge a label, `faults/` reads a result, and `review/` writes the page and the files.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from everyk.options import Accepts, Given, Location, takes_options
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import Approximating, StudyOptions
from everyk.registry import StudySpec
from everyk.schema import Variable, exact_variables
from everyk.studies import sweep

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["clean"]


class Clean(Approximating, StudyOptions):
    """The options of a cleaning."""

    kind = "clean"
    paths = ("probabilities", "decisions")

    show: Annotated[Any, BeforeValidator(Given), Accepts(Any)] = Field(
        None,
        exclude=True,
        description="Columns that the review page shows, and that are no features: texts, or paths of local images. An "
        "array's are in its table of labels. In Python it may be the values, as a sequence or a DataFrame, or a pair "
        "of those for training and test rows. By default a table's first columns are shown.",
    )
    probabilities: Annotated[Any, BeforeValidator(Given), Accepts(Any)] = Field(
        None,
        exclude=True,
        description="Your own model's out-of-fold probabilities, in place of the linear model's: a file, array or "
        "DataFrame with a row for each training row, and a column for each class, named or in sorted order.",
    )
    decisions: Annotated[Any, BeforeValidator(Given), Accepts(Any)] = Field(
        None,
        exclude=True,
        description="Your own decisions, by which the cleaned files are written without a search: an edited "
        "`decisions.csv`, also as a workbook or a DataFrame. A row that has no line there is kept.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the samples and the folds.")


@takes_options(Clean, Reading, Running)
def clean(
    X: Any, y: Any = None, *, test: Any = None, out: Location | None = None, name: str | None = None, **options: Any
) -> "xr.Dataset":
    """Find wrong labels, duplicates, conflicts, leaks and outliers, and measure whether mending them helps.

    Unless `metric` and `scale` are given, the run chooses them. `tables.faults` lists what it found, each with a
    proposal, and `tables.gain` has the score before and after.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The training rows: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values. For a table without labels, give `target="none"`.
    y : array of shape (n,), optional
        The classes or numbers, unless `X` holds them. Without any, only copies and outliers are found.
    test : (X, y), DataFrame or path, optional
        A test set with the same d columns. It is searched for leaks, and scores the cleaning.
    out : path or URL, optional
        A folder for `review.html`, `decisions.csv`, the cleaned files and the store `clean.zarr`. An interrupted run
        carries on, and a finished one is not repeated. Without it, nothing is written.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        The result, which `audit` and the tables of faults read. `docs/reference/store.md` lists its variables.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> y.iloc[10] = "Iris-virginica"
    >>> faults = everyk.tables.faults(everyk.clean(X, y))
    >>> faults[["row", "fault", "action", "suggested"]].values.tolist()[0]
    [10, 'label', 'relabel', 'Iris-setosa']
    """
    from everyk.studies.base.request import Request

    return Request("clean", X, options, y, test, name).run(out)


SPACE = ("metric", "scale")
"""The options that a run chooses, unless they are given."""
TEST = "test_"
"""The prefix of the variables that hold for the test rows what those without it hold for the training rows."""
_OF_SWEEP = (
    *("example", "id", "group", "class_name", "label", "target", "k", "rule", "nth", "neighbour", "distance"),
    *("train_row", "train_id", "train_label", "train_target", "correct", "predicted", "support", "estimate"),
    *("first_copy", "train_first_copy", "copy_of", "copy_distance", "copy_cluster", "apart"),
)
_OF_BOTH_SETS = (
    *("example", "id", "group", "label", "target", "neighbour", "distance", "model_class", "model_score"),
    *("first_copy", "copy_of", "copy_distance", "copy_cluster", "by_chance"),
)
_ALWAYS = ("example", "nth", "neighbour", "distance", "train_row", "first_copy")


def _variables() -> dict[str, Variable]:
    own = {name: sweep.VARIABLES[name] for name in _OF_SWEEP} | {
        "by_chance": Variable(("example",), "whether chance explains the rows that are identical to the example"),
        "commonness": Variable(("example",), "with few columns: how many distinct rows share its values, in logs"),
        "model_nth": Variable(("model_nth",), "a class's place in the model's opinion, from 1", coordinate=True),
        "model_class": Variable(("example", "model_nth"), "the likeliest classes, by a model that did not see the row"),
        "model_score": Variable(("example", "model_nth"), "their probabilities; in regression, the model's estimate"),
        "check": Variable(("check",), "without a test set: a fifth of the rows that scores the cleaning", True),
        "held_out": Variable(("example",), "with that: the example's fifth, from 0"),
        "check_class": Variable(("example", "check", "model_nth"), "with that: as model_class, without that fifth"),
        "check_score": Variable(("example", "check", "model_nth"), "with that: as model_score, without that fifth"),
    }
    for name in _OF_BOTH_SETS:
        dims = tuple(TEST + dim if dim == "example" else dim for dim in own[name].dims)
        own[TEST + name] = Variable(dims, f"with a test set: as {name}, for its rows", own[name].coordinate)
    own = {name: replace(variable, optional=name not in _ALWAYS) for name, variable in own.items()}
    return own | exact_variables(own, "neighbour", "distance")


VARIABLES = _variables()

STUDY = StudySpec(
    Clean,
    VARIABLES,
    steps="CleanStudy",
    request="CleanRequest",
    noun="cleaning",
    help="Find wrong labels, duplicates, conflicts, leaks and outliers, and write the cleaned files.\n\n"
    "Unless --metric and --scale are given, the run chooses them. For a table without labels, give --target none.",
    out_help="Write review.html, decisions.csv, the cleaned files and the store clean.zarr to this folder.",
    target="classes, numbers or none",
    second_input="test",
)
