"""The layout of a neighbour graph's table."""

from everyk.render.sheets import Sheet, list_sheet, study_column, varying_columns, with_notes
from everyk.scoring.wording import Row, percent


def distances(rows: list[Row]) -> list[Sheet]:
    columns = {
        "least": lambda row: f"{row['least']:.4g}",
        "median": lambda row: f"{row['median']:.4g}",
        "greatest": lambda row: f"{row['greatest']:.4g}",
        "at 0 (%)": lambda row: percent(row["zero"]),
        "tied (%)": lambda row: percent(row["tied"]),
        "unlisted (%)": lambda row: percent(row["unlisted"]),
        "hub": lambda row: f"{row['hub']:,}",
    }
    several = varying_columns(rows, "dataset")
    title = "Distance to the k-th neighbour" + ("" if several else f": {rows[0]['dataset']}")
    return with_notes(
        [list_sheet(title, rows, [*several, *study_column(rows), "k"], columns)],
        "Tied: the next row is as far. Unlisted: the rows that are among no example's first k. Hub: the most "
        "examples that have one row among theirs.",
    )
