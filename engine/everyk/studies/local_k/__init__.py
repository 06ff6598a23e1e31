"""Local k: whether a k that is predicted for each example does better than one k for all.

On each fold, the predictors in `predictors/` learn from the values of k that are right for the training rows. Each then
chooses a k for every held-out example. One fixed k and an oracle are always tested beside them.
"""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from everyk.options import Location, choices, one_of, quoted, several_of, takes_options
from everyk.options.copies import CopyOptions
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import KList, Voting
from everyk.registry import StudySpec
from everyk.schema import CLASS_VARIABLES, Variable, axis, prediction_variables

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["local_k"]


class LocalK(CopyOptions, Voting):
    """The options of a test of predictors of k."""

    kind = "local-k"
    dense_because = "the predictors of k learn from every column"

    k: KList | None = Field(
        None, description="Values of k to choose from. By default 1-51:2, as far as the rows allow."
    )
    rule: Annotated[str, one_of(choices.RULES)] = Field(
        "majority", description=f"The voting rule: {quoted(choices.RULES)}."
    )
    predictors: Annotated[tuple[str, ...], several_of(choices.PREDICTORS)] = Field(
        tuple(name for name in choices.PREDICTORS if name != "genetic"),
        description=f"Predictors: {quoted(choices.PREDICTORS)}. "
        "By default all but `genetic`; `fixed` and `oracle` are always included.",
    )
    protocol: Annotated[str, one_of(choices.PROTOCOLS)] = Field(
        "nested",
        description="`nested` finds the good values of k among each fold's training rows, which is fair. "
        "`lookup` takes them from one sweep of all rows, as Ferrer and others did in 2003, and leaks held-out labels.",
    )
    folds: int = Field(10, ge=2, description="Stratified folds.")
    repeats: int = Field(1, ge=1, le=1000, description="Times to repeat the study, each on new folds.")


@takes_options(LocalK, Reading, Running)
def local_k(
    X: Any, y: Any = None, *, out: Location | None = None, name: str | None = None, **options: Any
) -> "xr.Dataset":
    """Test, on stratified folds, predictors that choose a k for each example.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `correct`, `predicted` and `chosen_k` (repeat, example, predictor). `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.local_k("uci:iris", k="1-9:2", folds=3, predictors=["nearest"])
    >>> result.predictor.values.tolist()
    ['fixed', 'oracle', 'nearest']
    """
    from everyk.studies.base.request import Request

    return Request("local-k", X, options, y, name=name).run(out)


VARIABLES = {
    **CLASS_VARIABLES,
    **axis("repeat", "the repeat, from 0; each has its own folds"),
    **axis("predictor", "the predictor of k; always includes fixed and oracle"),
    **prediction_variables("repeat", "example", "predictor"),
    "chosen_k": Variable(("repeat", "example", "predictor"), "the k that the predictor chose; 0 if none"),
    "fold": Variable(("repeat", "example"), "the fold in which the example was held out"),
}


STUDY = StudySpec(
    LocalK,
    VARIABLES,
    supports=("fold_column",),
    steps="LocalKStudy",
    noun="local-k run",
    help="Test whether k can be predicted for each example.",
)
