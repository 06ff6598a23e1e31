"""The layout of the local-k table."""

from collections.abc import Iterator

from everyk.render.sheets import (
    Sheet,
    group_rows,
    list_sheet,
    sheets_by_dataset,
    study_column,
    varying_columns,
    with_winners,
)
from everyk.scoring.wording import Row, percent, percent_range

ORACLE = "Fixed: one k for all examples. Oracle: each example's best k, chosen with its label. It is the bound."


def local_k(rows: list[Row]) -> Iterator[Sheet]:
    several = bool(varying_columns(rows, "dataset"))
    if several:
        for sheet in sheets_by_dataset("Accuracy with a predicted k (%)", rows, "protocol", "predictor", "accuracy"):
            yield with_winners(sheet, "accuracy", "row", without=("oracle",))
    for key, own in group_rows(rows, [*study_column(rows, "protocol"), "protocol"]).items():
        yield _over_datasets(", ".join(key), own) if several else _alone(", ".join(key), own)


def _alone(about: str, rows: list[Row]) -> Sheet:
    columns = {
        "accuracy": lambda row: percent(row["accuracy"]),
        "against fixed": lambda row: percent(row["difference"], "+"),
        "95% interval": lambda row: "" if row["predictor"] == "fixed" else percent_range(row["low"], row["high"], "+"),
        "gap closed": lambda row: percent(row["gap_closed"]),
    }
    sheet = list_sheet(f"Accuracy with a predicted k (%): {rows[0]['dataset']}, {about}", rows, ["predictor"], columns)
    return with_winners(sheet, "accuracy", only="accuracy", without=("oracle",))._replace(notes=(ORACLE,))


def _over_datasets(about: str, rows: list[Row]) -> Sheet:
    lines = [
        {"predictor": name, "sets": own} for (name,), own in group_rows(rows, ["predictor"]).items() if name != "fixed"
    ]
    columns = {
        "mean difference": lambda line: percent(
            sum(row["difference"] for row in line["sets"]) / len(line["sets"]), "+"
        ),
        "clearly better": lambda line: sum(row["low"] > 0 for row in line["sets"]),
        "clearly worse": lambda line: sum(row["high"] < 0 for row in line["sets"]),
        "data sets": lambda line: len(line["sets"]),
    }
    sheet = list_sheet(
        f"Against a fixed k (points; clearly: by the 95% interval): {about}", lines, ["predictor"], columns
    )
    return with_winners(sheet, 1, only="mean difference", without=("oracle",))._replace(notes=(ORACLE,))
