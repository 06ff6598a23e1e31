"""The layout of few-shot curves."""

from collections.abc import Iterator
from math import isnan

from everyk.render.grids import Row, grouped, listing, score_title, shown, studies, unit, varying
from everyk.render.sheets import Sheet


def shots(rows: list[Row]) -> Iterator[Sheet]:
    stub = [*varying(rows, "dataset"), *studies(rows), "shots"]
    for own in grouped(rows, ["score"]).values():
        name = "" if "dataset" in stub else f": {own[0]['dataset']}"
        sheet = listing(
            f"{score_title(own[0])}{unit(own[0], ' ({})')} from a few rows of each class{name}",
            own,
            stub,
            {
                "k": lambda row: row["k"],
                "rule": lambda row: row["rule"],
                "mean": lambda row: shown(row, "value"),
                "expect": lambda row: shown(row, "honest"),
                "95% interval": lambda row: shown(row, "low", "high"),
                "spread": lambda row: shown(row, "spread"),
                "all rows": lambda row: shown(row, "all_rows"),
            },
        )
        draws = " or ".join(map(str, sorted({row["repeats"] for row in own})))
        notes = [f"Random draws for each line: {draws}. The spread is their standard deviation."]
        if any(isnan(row["spread"]) for row in own):
            notes.append("With one draw, the interval leaves out the luck of the draw. Give --repeats.")
        yield sheet._replace(notes=tuple(notes))
