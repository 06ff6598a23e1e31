"""The layouts of a sweep's tables."""

from collections.abc import Iterator

from everyk.render.sheets import (
    Sheet,
    group_rows,
    list_sheet,
    plain_mean_note,
    score_title,
    sheets_by_dataset,
    study_column,
    varying_columns,
    with_notes,
    with_winners,
)
from everyk.scoring.bounds import at_chance
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, percent, percent_range, score_formatter, score_unit


def accuracy(rows: list[Row]) -> Iterator[Sheet]:
    for own in group_rows(rows, ["score"]).values():
        sheets = _scores(_title(own[0]), own, "k", "k={}")
        most = max(own, key=lambda row: row["undecided"])
        note = (
            f"Undecided votes count as wrong. They reach {percent(most['undecided'])}% "
            f"({most['dataset']}, {most['rule']}, k={most['k']})."
        )
        yield from (
            with_notes(sheets, note) if most["undecided"] and SCORES[most["score"]].variable == "predicted" else sheets
        )


def error(rows: list[Row]) -> Iterator[Sheet]:
    """Without an average, since each data set has its own units."""
    for own in group_rows(rows, ["score"]).values():
        yield from with_notes(_scores(score_title(own[0]), own, "k", "k={}", average=False), *plain_mean_note(own))


def average(rows: list[Row]) -> Iterator[Sheet]:
    for own in group_rows(rows, ["score"]).values():
        title = f"{_title(own[0])}, mean over the odd k"
        sheets = _scores(title, own, "k_max", "k<={}")
        worst = min(own, key=lambda row: row["k_count"] / _odd_k(row))
        counted, odd = worst["k_count"], _odd_k(worst)
        note = (
            f"Only the odd k that were tried count: {counted} of the {odd} up to {worst['k_max']} ({worst['dataset']})."
        )
        yield from with_notes(sheets, note) if counted < odd else sheets


def _scores(title: str, rows: list[Row], across: str, heading: str, average: bool = True) -> Iterator[Sheet]:
    """The rows have one score. Each data set has its winner."""
    score = rows[0]["score"]
    for sheet in sheets_by_dataset(
        title, rows, "rule", across, "value", average, heading=heading, cell=score_formatter(score)
    ):
        yield with_winners(sheet, score, "row" if varying_columns(rows, "dataset") else "sheet")


def _title(row: Row) -> str:
    return score_title(row) + score_unit(row, " ({})")


def _odd_k(row: Row) -> int:
    """How many odd k there are up to `k_max`, tried or not."""
    return int(row["k_max"] + 1) // 2


def bound(rows: list[Row]) -> list[Sheet]:
    cells = [
        row | {"column": f"{prefix}k<={row['k_max']}", "share": row[name]}
        for prefix, name in (("", "unclassifiable"), ("shuffled ", "shuffled"))
        for row in sorted(rows, key=lambda row: row["k_max"])
    ]
    widest = [
        own[-1] for own in group_rows(sorted(rows, key=lambda row: row["k_max"]), ["dataset", "study", "rule"]).values()
    ]
    lucky = ["Here the real labels do no better than shuffled ones, so this bound says nothing."]
    return with_notes(
        sheets_by_dataset("Unclassifiable examples, which no k gets right (%)", cells, "rule", "column", "share"),
        "The bound is 100% minus this share: the accuracy if each example were given its own best k.",
        "Shuffled: the same share with shuffled labels, where only luck makes a k right. The bound says something only "
        "if the real share is well below that.",
        *lucky * all(map(at_chance, widest)),
    )


def common_k(rows: list[Row]) -> Iterator[Sheet]:
    title = "Examples with at least this many values of k that are right for them and their nearest neighbour (%)"
    return sheets_by_dataset(title, rows, "rule", "at_least", "share", heading=">={}")


def bayes(rows: list[Row]) -> list[Sheet]:
    columns = {
        "1-NN error": lambda row: percent(row["nearest_error"]),
        "Bayes error": lambda row: percent_range(row["plain_low"], row["plain_high"]),
        "with sampling error": lambda row: percent_range(row["low"], row["high"]),
    }
    return with_notes(
        [list_sheet("Cover-Hart bracket on the Bayes error (%)", rows, ["dataset", *study_column(rows)], columns)],
        "It assumes independent rows, and so many that an example and its nearest neighbour have the same class "
        "probabilities. With few rows, many columns or a poor metric, the lower end is too high.",
    )
