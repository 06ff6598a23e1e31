"""The layout of few-shot curves."""

from collections.abc import Iterator
from math import isnan

from everyk.render.sheets import Sheet, group_rows, list_sheet, score_title, study_column, varying_columns
from everyk.scoring.wording import Row, format_score, score_unit


def shots(rows: list[Row]) -> Iterator[Sheet]:
    stub = [*varying_columns(rows, "dataset"), *study_column(rows), "shots"]
    for own in group_rows(rows, ["score"]).values():
        name = "" if "dataset" in stub else f": {own[0]['dataset']}"
        sheet = list_sheet(
            f"{score_title(own[0])}{score_unit(own[0], ' ({})')} from a few rows of each class{name}",
            own,
            stub,
            {
                "k": lambda row: row["k"],
                "rule": lambda row: row["rule"],
                "mean": lambda row: format_score(row, "value"),
                "expect": lambda row: format_score(row, "honest"),
                "95% interval": lambda row: format_score(row, "low", "high"),
                "spread": lambda row: format_score(row, "spread"),
                "all rows": lambda row: format_score(row, "all_rows"),
            },
        )
        draws = " or ".join(map(str, sorted({row["repeats"] for row in own})))
        notes = [f"Random draws for each line: {draws}. The spread is their standard deviation."]
        if any(isnan(row["spread"]) for row in own):
            notes.append("With one draw, the interval leaves out the luck of the draw. Give --repeats.")
        yield sheet._replace(notes=tuple(notes))
