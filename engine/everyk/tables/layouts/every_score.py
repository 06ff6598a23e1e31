"""The layout of a sweep's scores, side by side."""

from everyk.tables.formats import Sheet
from everyk.tables.layouts.grids import Row, crossed, run_name, shown, unit
from everyk.tables.scores import SCORES


def scorecard(rows: list[Row]) -> list[Sheet]:
    cells = [
        row
        | {
            "run": run_name(row, rows),
            "cell": shown(row, "value"),
            "title": SCORES[row["score"]].title + unit(row, " ({})"),
        }
        for row in rows
    ]
    sheet = crossed("Every score at the recommended k and rule", cells, ["run", "k", "rule"], "title", "cell", cell=str)
    return [
        sheet._replace(notes=("Less is better for the Brier score and log loss. CSV has intervals and baselines.",))
    ]
