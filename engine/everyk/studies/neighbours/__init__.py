"""The neighbour graph: each row's nearest rows, without labels.

`neighbours` searches for them, and `from_neighbours` takes them from another program. A sweep takes either graph in
place of the rows. See `docs/reference/graphs.md`.
"""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from everyk.options import Location, takes_options
from everyk.options.effects import Setup, changed_options, refuse_ignored
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import Approximating, StudyOptions
from everyk.registry import StudySpec
from everyk.schema import EXAMPLE_VARIABLES, GRAPH_VARIABLES, Variable, exact_variables

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["from_neighbours", "neighbours"]


class Nearest(Approximating, StudyOptions):
    """The options of a neighbour graph."""

    kind = "neighbours"

    k: int | None = Field(
        None, ge=1, description="The neighbours to find for each row. By default 51, as far as the rows allow."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the approximate search of `recall`.")


@takes_options(Nearest, Reading, Running)
def neighbours(
    X: Any, queries: Any = None, *, out: Location | None = None, name: str | None = None, **options: Any
) -> "xr.Dataset":
    """Find the `k` nearest rows of `X` for each of its rows, or for each query: exactly, unless `recall` is given.

    The result keeps the ties at its edge, so `sweep(graph, y)` equals `sweep(X, y)` and does not search again.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The rows: a DataFrame, a NumPy or Dask array, or what `load` takes. The column `target`, or else one called
        class, label or target, is left out. `group` and `id` name one of its columns, or give n values.
    queries : DataFrame, array of shape (m, d), or path, optional
        Rows whose neighbours are wanted. Without them, each row of `X` gets its neighbours among the other rows.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `neighbour` and `distance` (example, nth): row numbers in `X` from 0, by distance and then by number.
        `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> graph = everyk.neighbours([[0.0], [1.0], [3.0], [7.0]], k=2)
    >>> graph.neighbour.values.tolist()
    [[1, 2], [0, 2], [1, 0], [2, 1]]
    >>> everyk.neighbours([[0.0], [1.0], [3.0], [7.0]], queries=[[6.0]], k=2).distance.values.tolist()
    [[1.0, 3.0]]
    """
    from everyk.studies.base.request import Request

    return Request("neighbours", X, options, test=queries, name=name).run(out)


def from_neighbours(
    indices: Any,
    distances: Any = None,
    *,
    squared: bool = False,
    train_rows: int | None = None,
    out: Location | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> "xr.Dataset":
    """Make a graph that `sweep` takes out of the neighbours that another program found, such as FAISS or scanpy.

    everyk checks their form, but not that they are the nearest; a sweep of the graph says so. A row that is listed as
    its own neighbour is left out, as is padding. The graph is as deep as the shortest list that remains.

    Parameters
    ----------
    indices : integer array of shape (m, depth), or SciPy sparse matrix of shape (m, n)
        Each example's neighbours, as row numbers from 0, nearest first; -1 is padding. A sparse matrix holds the
        distances themselves, in any order, and only its stored entries count.
    distances : array of shape (m, depth), optional
        The distances to those neighbours, which must not fall along a row; infinity is padding. Not with a matrix.
    squared : bool, default False
        The distances are squared, as those of FAISS's L2 indexes are. Rules that weigh by distance need their roots.
    train_rows : int, optional
        The examples are queries, whose neighbours lie among this many other rows. Without it they are those rows
        themselves, unless a sparse matrix is not square.
    out : path or URL, optional
        Store the graph there, for `everyk sweep` and job files, and open it lazily.
    name : str, optional
        What tables call the data set.
    overwrite : bool, default False
        Replace the everyk store at `out`.

    Returns
    -------
    xarray.Dataset
        `neighbour` and `distance` (example, nth), as from `neighbours`.

    Examples
    --------
    >>> import everyk
    >>> indices = [[0, 1, 2], [1, 0, 2], [2, 3, 1], [3, 2, 1]]
    >>> distances = [[0, 1, 25], [0, 1, 16], [0, 4, 16], [0, 4, 36]]
    >>> graph = everyk.from_neighbours(indices, distances, squared=True)
    >>> graph.distance.values.tolist()
    [[1.0, 5.0], [1.0, 4.0], [2.0, 4.0], [2.0, 6.0]]
    >>> bool(everyk.sweep(graph, ["a", "a", "b", "b"], k=1).correct.all())
    True
    """
    from everyk.data.sources import safe_name
    from everyk.execution.run import execute
    from everyk.store.layout import MemorySink
    from everyk.studies.neighbours.foreign import ForeignGraph, read_lists

    running = Running.parse({"workers": 1, "overwrite": overwrite})
    refuse_ignored([Setup(Nearest.kind, given=changed_options(running), has_store=out is not None)])
    graph = ForeignGraph(read_lists(indices, distances, squared, train_rows), safe_name(name or "data"))
    if out is None:
        return MemorySink(graph.layout).dataset()
    return execute([(graph, out)], running)[0]


VARIABLES = {
    **EXAMPLE_VARIABLES,
    **GRAPH_VARIABLES,
    "tied": Variable(
        ("example",),
        "the train_first_copy of each further row that is as far as the last neighbour, once, between spaces; "
        "`*` if all further rows are",
    ),
    "by_chance": Variable(("example",), "with exact copies: whether chance explains the example's", optional=True),
    "train_first_copy": Variable(("train_row",), "the first training row whose features equal this one's"),
    "train_group": Variable(("train_row",), "the training row's group, numbered as group is; only with groups"),
}
VARIABLES |= exact_variables(VARIABLES, "neighbour", "distance", "tied")


STUDY = StudySpec(
    Nearest,
    VARIABLES,
    steps="NeighboursStudy",
    noun="neighbour graph",
    help="Find the nearest neighbours of each row, or of each query. No labels are needed.\n\n"
    "A column named by --target, or else one called class, label or target, is left out of the distance. "
    "`everyk sweep` takes the store in place of the data.",
    target="none",
    second_input="queries",
)
