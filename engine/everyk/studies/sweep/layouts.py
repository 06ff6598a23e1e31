"""The layouts of a sweep's tables."""

from collections.abc import Iterator

from everyk.render.grids import (
    Row,
    between,
    by_dataset,
    cell_of,
    grouped,
    listing,
    noted,
    percent,
    plain_mean,
    score_title,
    studies,
    unit,
    varying,
)
from everyk.render.sheets import Sheet
from everyk.render.winners import with_winners
from everyk.scoring.bounds import at_chance
from everyk.scoring.scores import SCORES


def accuracy(rows: list[Row]) -> Iterator[Sheet]:
    for own in grouped(rows, ["score"]).values():
        sheets = _scores(_title(own[0]), own, "k", "k={}")
        most = max(own, key=lambda row: row["undecided"])
        note = (
            f"Undecided votes count as wrong. They reach {percent(most['undecided'])}% "
            f"({most['dataset']}, {most['rule']}, k={most['k']})."
        )
        yield from (
            noted(sheets, note) if most["undecided"] and SCORES[most["score"]].variable == "predicted" else sheets
        )


def error(rows: list[Row]) -> Iterator[Sheet]:
    """Without an average, since each data set has its own units."""
    for own in grouped(rows, ["score"]).values():
        yield from noted(_scores(score_title(own[0]), own, "k", "k={}", average=False), *plain_mean(own))


def average(rows: list[Row]) -> Iterator[Sheet]:
    for own in grouped(rows, ["score"]).values():
        title = f"{_title(own[0])}, mean over the odd k"
        sheets = _scores(title, own, "k_max", "k<={}")
        worst = min(own, key=lambda row: row["k_count"] / _odd_k(row))
        counted, odd = worst["k_count"], _odd_k(worst)
        note = (
            f"Only the odd k that were tried count: {counted} of the {odd} up to {worst['k_max']} ({worst['dataset']})."
        )
        yield from noted(sheets, note) if counted < odd else sheets


def _scores(title: str, rows: list[Row], across: str, heading: str, average: bool = True) -> Iterator[Sheet]:
    """The rows have one score. Each data set has its winner."""
    score = rows[0]["score"]
    for sheet in by_dataset(title, rows, "rule", across, "value", average, heading=heading, cell=cell_of(score)):
        yield with_winners(sheet, score, "row" if varying(rows, "dataset") else "sheet")


def _title(row: Row) -> str:
    return score_title(row) + unit(row, " ({})")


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
        own[-1] for own in grouped(sorted(rows, key=lambda row: row["k_max"]), ["dataset", "study", "rule"]).values()
    ]
    lucky = ["Here the real labels do no better than shuffled ones, so this bound says nothing."]
    return noted(
        by_dataset("Unclassifiable examples, which no k gets right (%)", cells, "rule", "column", "share"),
        "The bound is 100% minus this share: the accuracy if each example were given its own best k.",
        "Shuffled: the same share with shuffled labels, where only luck makes a k right. The bound says something only "
        "if the real share is well below that.",
        *lucky * all(map(at_chance, widest)),
    )


def common_k(rows: list[Row]) -> Iterator[Sheet]:
    title = "Examples with at least this many values of k that are right for them and their nearest neighbour (%)"
    return by_dataset(title, rows, "rule", "at_least", "share", heading=">={}")


def bayes(rows: list[Row]) -> list[Sheet]:
    columns = {
        "1-NN error": lambda row: percent(row["nearest_error"]),
        "Bayes error": lambda row: between(row["plain_low"], row["plain_high"]),
        "with sampling error": lambda row: between(row["low"], row["high"]),
    }
    return noted(
        [listing("Cover-Hart bracket on the Bayes error (%)", rows, ["dataset", *studies(rows)], columns)],
        "It assumes independent rows, and so many that an example and its nearest neighbour have the same class "
        "probabilities. With few rows, many columns or a poor metric, the lower end is too high.",
    )
