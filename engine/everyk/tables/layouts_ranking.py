"""The layout of a comparison."""

from collections.abc import Iterator

from everyk.render.sheets import (
    Sheet,
    group_rows,
    is_clearly_behind,
    list_sheet,
    pivot_sheet,
    plain_mean_note,
    score_title,
    varying_columns,
    warning_notes,
    with_winners,
)
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, format_score, score_formatter, score_unit

WINS = {
    "classes": "examples that only this run, or only the first, gets right",
    "numbers": "examples for which this run's estimate is nearer than the first's, or farther",
}


def compare(rows: list[Row]) -> Iterator[Sheet]:
    score = SCORES[name := rows[0]["score"]]
    title = f"{score_title(rows[0])}{score_unit(rows[0], ' ({})')} of each run at its best k and rule"
    if varying_columns(rows, "examples"):
        rows = [row | {"dataset": row["examples"]} for row in sorted(rows, key=lambda row: row["mean_rank"])]
        sheet = pivot_sheet(
            title, rows, ["dataset"], "run", "value", cell=score_formatter(name), average=score.scale.is_share
        )
        yield with_winners(sheet, name, "row")
        yield with_winners(_mean_ranks(rows), -1, only="mean rank")._replace(notes=caveats(rows))
        return
    best = rows[0]
    columns = {
        "k": lambda row: row["k"],
        "rule": lambda row: row["rule"],
        "best": lambda row: format_score(row, "value"),
        "expect": lambda row: format_score(row, "honest"),
        "difference": lambda row: "" if row is best else format_score(row, "difference", sign="+"),
        "95% interval": lambda row: "" if row is best else format_score(row, "low", "high", sign="+"),
        "wins": lambda row: "" if row is best else f"{row['wins']:,}",
        "losses": lambda row: "" if row is best else f"{row['losses']:,}",
    }
    yield with_winners(list_sheet(f"{title}: {best['examples']}", rows, ["run"], columns), name, only="best")._replace(
        notes=(
            f"Wins and losses: {WINS[score.target]}, whatever the score.",
            *plain_mean_note(rows),
            verdict(rows),
            *caveats(rows),
        )
    )
    if any(row["settings"] for row in rows):
        yield list_sheet("Settings that differ", rows, ["run"], {"settings": lambda row: row["settings"]})


def verdict(rows: list[Row]) -> str:
    """On the ranking of one data set."""
    best, *others = rows
    if level := [row["run"] for row in others if not is_clearly_behind(row)]:
        return f"A paired test cannot tell {best['run']} from: {'; '.join(level)}."
    return f"A paired test puts {best['run']} ahead of every other run."


def caveats(rows: list[Row]) -> tuple[str, ...]:
    """Why a ranking may mislead."""
    unlike = (
        "Warning: These runs were not tested alike: other rows could vote for the examples. The first may only have "
        "had the easier test. See the settings that differ."
    )
    several = varying_columns(rows, "examples")
    notes = warning_notes(rows, lambda row: f"{row['examples']}, {row['run']}" if several else row["run"])
    return (*[unlike] * (not all(row["tested_alike"] for row in rows)), *notes)


def _mean_ranks(rows: list[Row]) -> Sheet:
    lines = [own[0] | {"sets": own} for own in group_rows(rows, ["run"]).values()]
    columns = {
        "mean rank": lambda line: f"{line['mean_rank']:.2f}",
        "best on": lambda line: sum(abs(row["difference"]) <= 1e-12 * abs(row["value"]) for row in line["sets"]),
        "clearly behind on": lambda line: sum(map(is_clearly_behind, line["sets"])),
    }
    if any(row["settings"] for row in rows):
        columns["settings that differ"] = lambda line: line["settings"]
    return list_sheet(f"Ranks over {len(lines[0]['sets'])} data sets", lines, ["run"], columns)
