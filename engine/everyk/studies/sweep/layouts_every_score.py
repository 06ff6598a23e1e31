"""The layout of a sweep's scores, side by side."""

from everyk.render.grids import Row, crossed, run_name, shown, unit
from everyk.render.sheets import Sheet
from everyk.render.winners import with_winners
from everyk.scoring.scores import SCORES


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
    if len({row["dataset"] for row in rows}) == 1:
        for title, score in {cell["title"]: cell["score"] for cell in cells}.items():
            sheet = with_winners(sheet, score, only=title)
    return [
        sheet._replace(notes=("Less is better for the Brier score and log loss. CSV has intervals and baselines.",))
    ]
