"""A paper's figures, which a job left in the result, beside ours."""

import json
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table
from everyk.studies.bag.tables import best_rule, improvement
from everyk.studies.sweep.tables import accuracy

Row = dict[str, Any]
COLUMNS = {
    "measure": "str",
    "k": "Int64",
    "train_size": "Int64",
    "ours": "float",
    "published": "float",
    "difference": "float",
    "agrees": "boolean",
    "ratio": "float",
    "best": "str",
    "rules": "str",
    "published_rules": "str",
    "among": "boolean",
}


def published(results: Results) -> pd.DataFrame:
    """A row for each published cell that the results cover.

    `agrees` depends on the `measure`:

    - `accuracy` (2003, Table 1; majority vote): ours, cut off as the paper's are, has the same printed digits;
    - `improvement` (2005, Table 2; mproduct): both lie above, within or below their own significance;
    - `best_rules` (2005, Table 3): our best is one of the paper's. `among`: none of the paper's is clearly worse.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of the papers' job files, which put the published figures in the attribute `published`. Those of other
        studies are skipped.

    Returns
    -------
    DataFrame
        A row for each cell: `measure`, `k`, `train_size`, `ours`, `published`, `difference` and `agrees`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> result.attrs["published"] = '[{"k": 1, "accuracy_percent": 95.33}]'
    >>> everyk.tables.published(result).agrees.tolist()
    [True]
    """

    def rows(run: Run) -> Iterator[Row]:
        cells = json.loads(run.result.attrs.get("published", "[]"))
        found = list((_of_2003 if run.kind == "sweep" else _of_2005)(run, cells)) if cells else []
        if not found:
            raise NotApplicable(
                f"The result of {run.dataset} covers no published figures. Run one of the papers' job files."
            )
        frame = pd.DataFrame(found).reindex(columns=list(COLUMNS))
        frame["difference"] = frame["ours"] - frame["published"]
        yield {name: frame[name].astype(dtype) for name, dtype in COLUMNS.items()}  # type: ignore[call-overload]

    return gather_table(as_runs(results, score="accuracy"), "sweep or bag", rows)


def truncated(share: float) -> int:
    """Hundredths of a percent, cut off."""
    return math.floor(share * 10_000 + 1e-6)


def _of_2003(run: Run, cells: list[Row]) -> Iterator[Row]:
    table = accuracy(run)
    ours = table[table["rule"] == "majority"].set_index("k")["accuracy"]
    for cell in cells:
        if "accuracy_percent" in cell and cell["k"] in ours.index:
            own, theirs = ours[cell["k"]], cell["accuracy_percent"] / 100
            agrees = truncated(own) == truncated(theirs)
            yield {"measure": "accuracy", "k": cell["k"], "ours": own, "published": theirs, "agrees": agrees}


def _of_2005(run: Run, cells: list[Row]) -> Iterator[Row]:
    run = run if run.score == "accuracy" else Run(run.result, run.only_k, "accuracy")
    winners = _by_size(best_rule(run))
    gains = _by_size(improvement(run).query("rule == 'mproduct'")) if {"single", "mproduct"} <= set(run.rules) else {}
    for cell in cells:
        if "best_rules" in cell and (own := winners.get(cell["train_size"])):
            theirs = set(cell["best_rules"].split())
            yield {name: own[name] for name in ("k", "train_size", "best", "rules")} | {
                "measure": "best_rules",
                "published_rules": cell["best_rules"],
                "agrees": bool(theirs & set(own["best"].split())),
                "among": theirs <= set(own["rules"].split()),
            }
        if "improvement" in cell and (own := gains.get(cell["train_size"])):
            verdict = {"agrees": _verdict(own) == _verdict(cell), "ratio": own["ratio"]}
            for name, more in (("improvement", verdict), ("significance", {})):
                where = {"measure": name, "k": own["k"], "train_size": own["train_size"]}
                yield where | {"ours": own[name], "published": cell[name]} | more


def _by_size(table: pd.DataFrame) -> dict[int, Any]:
    """The rows under the paper's conditions."""
    rows = table.query("features == 'all' and k_choice == 'sqrt'").to_dict("records")
    return {row["train_size"]: row for row in rows}


def _verdict(cell: Row) -> int:
    return int(cell["improvement"] > cell["significance"]) - int(cell["improvement"] < -cell["significance"])
