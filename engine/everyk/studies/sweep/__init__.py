"""The sweep: every k under every voting rule, from one search.

A smaller k's neighbours are a prefix of the largest k's, so one search gives each example's prediction at each k under
each rule. Examples are evaluated by leave-one-out, on folds, by time or on a test set. The target may be classes or
numbers, and a stored neighbour graph may stand in for the rows.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from everyk.options import Accepts, Location, Several, choices, quoted, takes_options
from everyk.options.choices import parse_rules
from everyk.options.copies import CopyOptions
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import Approximating, KList, RuleName, Scored, Voting, VotingByClass, k_list
from everyk.registry import StudySpec
from everyk.schema import (
    CLASS_VARIABLES,
    GRAPH_VARIABLES,
    SUPPORT_MEANING,
    Variable,
    axis,
    exact_variables,
    prediction_variables,
)

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["sweep"]

Rules = Annotated[tuple[RuleName, ...], BeforeValidator(parse_rules), Accepts(Several | Callable[[Any], Any])]


def _parse_shots(value: Any) -> tuple[int, ...]:
    try:
        return k_list(value)
    except ValueError:
        raise ValueError(f"{value!r} is not understood. Write whole numbers from 1, as in 1,5,10.") from None


class Sweep(Scored, CopyOptions, Approximating, Voting):
    """The options of a sweep."""

    kind = "sweep"
    scored_fractions = "all classes"

    k: KList | None = Field(
        None, description="Values of k, as in 1,3,5 or 1-51 or 1-51:2. By default 1-51, as far as the rows allow."
    )
    rules: Rules = Field(
        ("majority", "inverse"),
        description=f"Voting rules: {quoted(choices.RULES)}. In Python also functions from distances to weights.",
    )
    folds: int | None = Field(None, ge=2, description="Use this many stratified folds in place of leave-one-out.")
    shots: Annotated[tuple[int, ...], BeforeValidator(_parse_shots)] | None = Field(
        None, description="Also test on so many training rows of each class, drawn at random, as in 1,5,10."
    )
    repeats: int | None = Field(None, ge=1, description="Draws for each number of shots. By default 10.")


class ClassWeighted(VotingByClass, Sweep):
    """The options of a sweep by `EveryKClassifier`, whose users may give each class a weight."""


@takes_options(Sweep, Reading, Running)
def sweep(
    X: Any, y: Any = None, *, test: Any = None, out: Location | None = None, name: str | None = None, **options: Any
) -> "xr.Dataset":
    """Predict each example's class or number at each k under each rule: by leave-one-out, folds, `time` or `test`.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group`, `id`, `time`,
        `fold_column` and `sample_weight` name one of its columns, or give n values. Or a graph from `neighbours` or
        `from_neighbours`, which is swept without a search.
    y : array of shape (n,), optional
        The classes or numbers, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        Examples to evaluate in place of those of `X`, with the same d columns. For a graph of queries, their targets.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `correct`, `predicted` and `support` (example, k, rule); `neighbour` and `distance` (example, nth); `label`
        (example,), as positions in `class_name`. In regression, `estimate` (example, k, rule) and `target` (example,)
        take the place of the first three and of `label`. `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> result = everyk.sweep(X, y, k=range(1, 10, 2), rules=["majority", "inverse"])
    >>> dict(result.correct.sizes)
    {'example': 150, 'k': 5, 'rule': 2}
    >>> int(result.correct.sel(k=3, rule="majority").sum())
    143
    """
    from everyk.studies.base.request import Request

    return Request("sweep", X, options, y, test, name, warn_of_auto_scale=True).run(out)


_REGRESSION = {
    "estimate": Variable(("example", "k", "rule"), "in regression: the estimate of the target", optional=True),
    "target": Variable(("example",), "in regression: the example's target", optional=True),
    "train_target": Variable(("train_row",), "in regression: the training row's target", optional=True),
}
_REVOTING = {
    "next_distance": Variable(
        ("example", "k"), "with classes and kernels: the distance to neighbour k + 1", optional=True
    ),
    "tied_classes": Variable(
        ("example",),
        "with many classes and the score top5, brier or auc: class:rows of the further rows that tie with the last",
        optional=True,
    ),
    "tied_weights": Variable(("example",), "with that and weights: class:weight of those rows", optional=True),
    "own_rule": Variable(("own_rule",), "with classes: the rules that were functions", True, optional=True),
    "shuffle": Variable(("shuffle",), "with those: 0 for the real labels, then each shuffle", True, optional=True),
    "shuffled": Variable(
        ("example", "k", "own_rule", "shuffle"),
        "with those: whether the vote is right in that shuffle, under ties=order",
        optional=True,
    ),
}
"""With these, tables can repeat the vote from the stored neighbours, without a search."""
_SHOTS = {
    "draw": Variable(("draw",), "with shots: one draw of training rows, numbered from 0", True, optional=True),
    "shots": Variable(("draw",), "with shots: the rows that it draws of each class", True, optional=True),
    "repeat": Variable(("draw",), "with shots: its repeat, from 0", True, optional=True),
    "shot_drawn": Variable(("draw", "train_row"), "with shots: whether the row was drawn", optional=True),
    "shot_tested": Variable(("draw", "example"), "with shots: whether the draw was tested on it", optional=True),
    "shot_predicted": Variable(("draw", "example", "k", "rule"), "with shots: as predicted", optional=True),
    "shot_support": Variable(("draw", "example", "k", "rule"), "with shots: as support, in float32", optional=True),
}
"""With the option `shots`, these hold the results from a few training rows of each class."""

VARIABLES = {
    **CLASS_VARIABLES,
    **axis("k", "the number of neighbours that vote"),
    **axis("rule", "the voting rule"),
    **GRAPH_VARIABLES,
    **prediction_variables("example", "k", "rule"),
    "support": Variable(("example", "k", "rule"), SUPPORT_MEANING),
    "train_label": Variable(("train_row",), "the training row's class, as a position in class_name"),
    "train_first_copy": Variable(
        ("train_row",), "with a test set: the position of the first training row that equals this one", optional=True
    ),
    "fold": Variable(("example",), "the example's fold: its own under leave-one-out and by time, 0 in a test set"),
    "time": Variable(("example",), "where time decides who votes: the rank of the example's time", optional=True),
    "train_time": Variable(("train_row",), "with that: the rank of the training row's time", optional=True),
    "train_group": Variable(("train_row",), "with that and groups: its group, numbered as group is", optional=True),
    "train_apart": Variable(("train_row",), "with that and copies: as apart, for the training row", optional=True),
    "sample_weight": Variable(("example",), "with weights: the example's weight in the scores", optional=True),
    "train_weight": Variable(("train_row",), "with weights: the training row's weight in the votes", optional=True),
    **_REGRESSION,
    **_REVOTING,
    **_SHOTS,
}
VARIABLES |= exact_variables(
    VARIABLES,
    "neighbour",
    "distance",
    "predicted",
    "support",
    "estimate",
    "next_distance",
    "tied_classes",
    "tied_weights",
)


STUDY = StudySpec(
    Sweep,
    VARIABLES,
    steps="SweepStudy",
    noun="sweep",
    help="Try every k under every voting rule, and recommend one.\n\n"
    "A list given to --metric or --scale ranks each combination, and --out is then a folder of stores.\n\n"
    "DATA may be a store of `everyk neighbours`, whose neighbours then vote without a search. Give the classes "
    "with --labels, and those of its queries with --test-labels.",
    second_input="test",
    takes_graph=True,
    target="classes or numbers",
    supports=("time", "fold_column", "sample_weight"),
)
