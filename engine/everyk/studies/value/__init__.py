"""Valuation: each training row's exact Shapley value, and a test of removing the rows of lowest value.

For a nearest-neighbour vote, the Shapley values have a closed form in the order of the rows by distance. Removal is
judged on folds of the examples, so that no example judges values that it helped to set.
"""

import re
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from everyk.options import Location, Options, takes_options
from everyk.options.copies import CopyOptions
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import KList, StudyOptions
from everyk.registry import StudySpec
from everyk.schema import CLASS_VARIABLES, GRAPH_VARIABLES, Variable, axis

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["value"]


class Value(CopyOptions, StudyOptions):
    """The options of a valuation."""

    kind = "value"

    k: KList | None = Field(
        None, description="Values of k, as in 5 or 1,3,5 or 1-15:2. By default 5, as far as the rows allow."
    )
    depth: int | None = Field(
        None, ge=1, description="Rank only this many rows for each example, which keeps each value within 1/depth."
    )
    folds: int = Field(5, ge=0, le=100, description="Folds of the examples that judge removal; 0 leaves that out.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds those folds and the random removal, but no value.")

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.folds == 1:
            raise ValueError("folds=1 would leave no example to set the values. Give 2 or more, or 0.")
        return self


def _parse_remove(value: Any) -> str:
    text = str(value).replace(" ", "")
    if not re.fullmatch(r"negative|\d{1,10}|(\d+\.?\d*|\.\d+)%", text):
        raise ValueError(f"{value!r} is not understood. Write a count of rows, a percentage such as 10%, or negative.")
    return text


class Keeping(Options):
    """The option of `everyk keep`, which says how many training rows are removed."""

    remove: Annotated[str, BeforeValidator(_parse_remove)] | None = Field(
        None,
        description="The rows of lowest value that go: a count, a percentage, or `negative`. "
        "By default the share that did best on held-out examples, and none unless it clearly helped.",
    )


@takes_options(Value, Reading, Running)
def value(
    X: Any, y: Any = None, test: Any = None, *, out: Location | None = None, name: str | None = None, **options: Any
) -> "xr.Dataset":
    """Give each training row its exact Shapley value, against `test` or by leave-one-out.

    To an example, a set of rows is worth the number of its up to k nearest members that have the example's class, over
    k. Tied rows share places. The result also tells whether removing the rows of lowest value helps on other examples.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The training rows: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        The examples that set the values, with the same d columns. Without them, each row of `X` values the others.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `value` (train_row,), which with several k is the mean of `value_by_k` (train_row, k). `tables.values`,
        `tables.removal` and `tables.keep` read it, and `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.value([[0], [1], [2]], ["a", "b", "a"], test=([[0.2]], ["a"]), k=1)
    >>> result.value.values.round(3).tolist()
    [0.833, -0.167, 0.333]
    """
    from everyk.studies.base.request import Request

    return Request("value", X, options, y, test, name).run(out)


VARIABLES = {
    **CLASS_VARIABLES,
    **axis("k", "the number of neighbours whose classes count"),
    **{name: GRAPH_VARIABLES[name] for name in ("train_row", "train_id")},
    "train_label": Variable(("train_row",), "the training row's class, as a position in class_name"),
    "value": Variable(("train_row",), "the training row's Shapley value; with several k, the mean of value_by_k"),
    "value_by_k": Variable(("train_row", "k"), "its Shapley value at that k"),
    **axis("removed", "the percentage of the training rows that is removed; this and the rest only with folds"),
    **axis("order", "lowest: by value, lowest first; random: as many rows at random, the mean of three draws"),
    "fold": Variable(("example",), "the fold in which the example was held out to judge removal"),
    "credit": Variable(
        ("example", "removed", "order"),
        "1 if the remaining rows vote for the example's class, 1/j if it is one of j that tie; the mean over k",
    ),
}


STUDY = StudySpec(
    Value,
    VARIABLES,
    steps="ValueStudy",
    noun="valuation",
    help="Give each training row its exact Shapley value, and test whether removing the lowest helps.\n\n"
    "The values are set by the rows of --test, or else by leave-one-out. `everyk keep` lists the rows to keep.",
    second_input="test",
)
