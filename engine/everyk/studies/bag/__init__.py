"""Bagging: the single classifier against an ensemble of replicas, under each rule that fuses their votes.

A trial is one training set, drawn at one size, with its replicas. A replica is a random sample of that set's rows, and
perhaps of its columns. Since it is only a count on each row, the replicas of a trial can share one search.
"""

import re
from typing import TYPE_CHECKING, Annotated, Any, Self, cast

from pydantic import BeforeValidator, Field, model_validator

from everyk.options import Accepts, Location, choices, one_of, quoted, several_of, takes_options, word_list
from everyk.options.copies import CopyOptions
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import Classifying, Scored, k_list
from everyk.registry import StudySpec
from everyk.schema import CLASS_VARIABLES, SUPPORT_MEANING, Variable, axis, prediction_variables

if TYPE_CHECKING:
    from collections.abc import Iterator

    import xarray as xr

    from everyk.studies.bag.steps import BagStudy
    from everyk.studies.bag.trials import Draw

__all__ = ["bag", "bag_draws"]


def _count_or(pattern: str, example: str) -> BeforeValidator:
    """Return a validator that accepts a count, or a word that matches `pattern`, and keeps it as text."""

    def check(value: Any) -> str:
        text = str(value).replace(" ", "")
        if not re.fullmatch(rf"[1-9]\d{{0,9}}|{pattern}", text):
            raise ValueError(f"{value!r} is not understood. Write {example}.")
        return text

    return BeforeValidator(check)


def _parse_k_choices(value: Any) -> list[str]:
    """Return the listed choices of k as text, with each range written out."""
    return word_list([k for word in word_list(value) for k in (k_list(word) if "-" in word else [word])])


Size = Annotated[
    str, _count_or(r"(\d+\.?\d*|\.\d+)%", "a count of rows or a percentage, such as 25 or 10%"), Accepts(str | int)
]
FeatureCount = Annotated[str, _count_or("all|half", "all, half or a count of columns"), Accepts(str | int)]
KChoice = Annotated[str, _count_or("sqrt", "sqrt or a whole number")]


class Bag(Scored, CopyOptions, Classifying):
    """The options of bagging."""

    kind = "bag"
    needs_whole_folds = True
    scored_fractions = "none"

    sizes: Annotated[tuple[Size, ...], BeforeValidator(word_list)] | None = Field(
        None,
        description="Training sizes, as counts or percentages. "
        "By default 50%, or all training rows with a test set or folds.",
    )
    repeats: int | None = Field(
        None, ge=1, le=100_000, description="Trials for each size. By default 10, or 1 with a test set or folds."
    )
    replicas: int = Field(25, ge=1, le=100_000, description="Replicas in each trial.")
    features: Annotated[tuple[FeatureCount, ...], BeforeValidator(word_list)] = Field(
        ("all",), description="Columns drawn for each trial: `all`, `half` or counts."
    )
    k: Annotated[tuple[KChoice, ...], BeforeValidator(_parse_k_choices)] = Field(
        ("sqrt",), description="Values of k, as in 1,3,5 or 1-9:2, or `sqrt` for the root of the training size."
    )
    rules: Annotated[tuple[str, ...], several_of(choices.FUSIONS)] = Field(
        tuple(rule for rule in choices.FUSIONS if rule != "exact"),
        description=f"Fusion rules: {quoted(choices.FUSIONS)}. `single` is always included.",
    )
    vote_ties: Annotated[str, one_of(("random", "first", "abstain"))] = Field(
        "random", description="Classes with equal scores: `random`, `first`, `abstain`."
    )
    floor: float | None = Field(
        None, gt=0, lt=1, description="The least estimate under `mproduct`. By default half a vote, 1/(2k)."
    )
    folds: int | None = Field(None, ge=2, description="Test on this many stratified folds, one trial each.")
    test_size: int | None = Field(None, ge=1, description="Test each trial on at most this many rows, drawn at random.")
    draw: Size = Field("100%", description="Rows in a replica: a count, or a percentage of the training size.")
    replace: bool = Field(True, description="Draw a replica's rows with replacement.")
    stratify: bool = Field(False, description="Give each replica the training set's class proportions.")
    keep: int | None = Field(
        None, ge=1, description="Fuse only this many replicas: those with the best out-of-bag accuracy."
    )
    subspace: FeatureCount = Field("all", description="Columns drawn for each replica: `all`, `half` or a count.")

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if self.keep and self.keep > self.replicas:
            raise ValueError(
                f"keep={self.keep} is more than the {self.replicas} replicas. Lower keep or raise replicas."
            )
        if "exact" in self.rules and (self.ties == "all" or self.stratify or self.keep or self.subspace != "all"):
            raise ValueError(
                "The rule `exact` has no closed form with ties=all, stratify, keep or subspace. "
                "Use `sum` with many replicas."
            )
        return self


@takes_options(Bag, Reading, Running)
def bag(
    X: Any, y: Any = None, *, test: Any = None, out: Location | None = None, name: str | None = None, **options: Any
) -> "xr.Dataset":
    """Test the single classifier against its bagged replicas, under each fusion rule.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        Examples to evaluate in place of those of `X`, with the same d columns.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `correct`, `predicted` and `support` (trial, example, k_choice, rule), which count where `tested`
        (trial, example) is true. A trial is one training set with its replicas. `docs/reference/store.md` lists the
        rest.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["sum", "vote"])
    >>> dict(result.correct.sizes)
    {'trial': 2, 'example': 150, 'k_choice': 1, 'rule': 3}
    """
    from everyk.studies.base.request import Request

    return Request("bag", X, options, y, test, name).run(out)


@takes_options(Bag, Reading, Running)
def bag_draws(X: Any, y: Any = None, *, test: Any = None, **options: Any) -> "Iterator[Draw]":
    """The random draws that `bag` makes with the same arguments, without running it.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        Examples to evaluate in place of those of `X`, with the same d columns.

    Returns
    -------
    iterator
        One draw for each trial, with `train` and `test` (row numbers), `columns` (positions, the numeric columns
        first), `counts` (replica, row of `train`) and `subspaces` (each replica's columns).

    Examples
    --------
    >>> import everyk
    >>> draw = next(everyk.bag_draws("uci:iris", sizes=[30], replicas=5))
    >>> draw.train.shape, draw.counts.shape
    ((30,), (5, 30))
    """
    from everyk.studies.base.request import Request

    return cast("BagStudy", Request("bag", X, options, y, test).ready()).draws()


_BAGGED = ("trial", "example", "k_choice", "rule")

VARIABLES = {
    **CLASS_VARIABLES,
    **axis("trial", "one training set with its replicas, numbered from 0"),
    **axis("k_choice", "k as it was asked for: sqrt or a number"),
    **axis("rule", "the fusion rule; single is the unbagged classifier"),
    **prediction_variables(*_BAGGED),
    "support": Variable(_BAGGED, f"{SUPPORT_MEANING}; NaN where not tested"),
    "tested": Variable(("trial", "example"), "whether the example was in the trial's test set"),
    "vetoed": Variable(_BAGGED[:3], "whether every class got no vote from some replica"),
    "k": Variable(("trial", "k_choice"), "the k that the choice came to"),
    "one_class": Variable(("trial",), "the share of the fused replicas that hold one class only"),
    "size_choice": Variable(("trial",), "the training size as it was asked for, such as 25 or 10%", coordinate=True),
    "train_size": Variable(("trial",), "the training rows; may differ between the folds of a size", coordinate=True),
    "features": Variable(("trial",), "the choice of columns: all, half or a count", coordinate=True),
    "n_features": Variable(("trial",), "the columns that the choice came to", coordinate=True),
    "repeat": Variable(("trial",), "the repeat, from 0", coordinate=True),
    "fold": Variable(("trial",), "the fold that the trial tests on; 0 without folds", coordinate=True),
}


STUDY = StudySpec(
    Bag,
    VARIABLES,
    supports=("fold_column",),
    steps="BagStudy",
    noun="bagging run",
    help="Compare the single classifier with bagged ones, under each fusion rule.",
    second_input="test",
)
