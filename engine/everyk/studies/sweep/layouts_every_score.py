"""The layout of a sweep's scores, side by side."""

from everyk.render.sheets import Sheet, pivot_sheet, run_name, with_winners
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, format_score, score_unit


def scorecard(rows: list[Row]) -> list[Sheet]:
    cells = [
        row
        | {
            "run": run_name(row, rows),
            "cell": format_score(row, "value"),
            "title": SCORES[row["score"]].title + score_unit(row, " ({})"),
        }
        for row in rows
    ]
    sheet = pivot_sheet(
        "Every score at the recommended k and rule", cells, ["run", "k", "rule"], "title", "cell", cell=str
    )
    if len({row["dataset"] for row in rows}) == 1:
        for title, score in {cell["title"]: cell["score"] for cell in cells}.items():
            sheet = with_winners(sheet, score, only=title)
    return [
        sheet._replace(notes=("Less is better for the Brier score and log loss. CSV has intervals and baselines.",))
    ]
