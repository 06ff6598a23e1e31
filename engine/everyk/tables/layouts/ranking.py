"""The layout of a comparison."""

from collections.abc import Iterator

from everyk.tables.formats import Sheet
from everyk.tables.layouts.grids import Row, between, crossed, grouped, listing, percent, score_title, varying


def compare(rows: list[Row]) -> Iterator[Sheet]:
    title = f"{score_title(rows[0])} (%) of each run at its best k and rule"
    if varying(rows, "examples"):
        rows = [row | {"dataset": row["examples"]} for row in sorted(rows, key=lambda row: row["mean_rank"])]
        yield crossed(title, rows, ["dataset"], "run", "value", average=True)
        yield _mean_ranks(rows)
        return
    best, *others = rows
    columns = {
        "k": lambda row: row["k"],
        "rule": lambda row: row["rule"],
        "best": lambda row: percent(row["value"]),
        "expect": lambda row: percent(row["honest"]),
        "difference": lambda row: "" if row is best else percent(row["difference"], "+"),
        "95% interval": lambda row: "" if row is best else between(row["low"], row["high"], "+"),
        "wins": lambda row: "" if row is best else f"{row['wins']:,}",
        "losses": lambda row: "" if row is best else f"{row['losses']:,}",
    }
    level = [row["run"] for row in others if row["high"] >= 0]
    yield listing(f"{title}: {best['examples']}", rows, ["run"], columns)._replace(
        notes=(
            "Wins and losses: examples that only this run, or only the first, gets right, whatever the score.",
            f"A paired test cannot tell {best['run']} from: {'; '.join(level)}."
            if level
            else f"A paired test puts {best['run']} ahead of every other run.",
        )
    )
    if any(row["settings"] for row in rows):
        yield listing("Settings that differ", rows, ["run"], {"settings": lambda row: row["settings"]})


def _mean_ranks(rows: list[Row]) -> Sheet:
    lines = [own[0] | {"sets": own} for own in grouped(rows, ["run"]).values()]
    columns = {
        "mean rank": lambda line: f"{line['mean_rank']:.2f}",
        "best on": lambda line: sum(round(row["difference"], 12) == 0 for row in line["sets"]),
        "clearly behind on": lambda line: sum(row["high"] < 0 for row in line["sets"]),
        "settings that differ": lambda line: line["settings"],
    }
    return listing(f"Ranks over {len(lines[0]['sets'])} data sets", lines, ["run"], columns)
