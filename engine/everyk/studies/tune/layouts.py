"""The layouts of a tuning's tables."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

from everyk.render.sheets import (
    Sheet,
    group_rows,
    is_clearly_behind,
    list_sheet,
    pivot_sheet,
    run_name,
    score_title,
    study_column,
    with_winners,
)
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, format_score, score_formatter, score_unit

MODELS = {
    "blend": "tuned kNN",
    "winner": "its winner alone",
    "default": "default kNN",
    "linear": "linear model",
    "forest": "random forest",
}


def tuning(rows: list[Row]) -> Iterator[Sheet]:
    runs, rows = group_rows(rows, ["dataset", "study"]), [row | {"name": MODELS[row["model"]]} for row in rows]
    for own in group_rows(rows, ["score"]).values() if len(runs) > 1 else ():
        title, score = f"{score_title(own[0])} by nested folds{score_unit(own[0], ' ({})')}", own[0]["score"]
        stub, average = ["dataset", *study_column(own)], SCORES[score].scale.is_share and not study_column(own)
        sheet = pivot_sheet(title, own, stub, "name", "value", cell=score_formatter(score), average=average)
        yield with_winners(sheet, score, "row")
    if len(runs) == 1:
        first = rows[0]
        columns = {
            SCORES[first["score"]].title: lambda row: format_score(row, "value"),
            "95% interval": lambda row: format_score(row, "value_low", "value_high"),
            "against tuned": lambda row: format_score(row, "difference", sign="+") * (row["model"] != "tuned kNN"),
            "its 95% interval": lambda row: format_score(row, "low", "high", sign="+") * (row["model"] != "tuned kNN"),
        }
        title = f"{score_title(first)} by nested folds{score_unit(first, ' ({})')}: {first['dataset']}"
        sheet = list_sheet(title, [row | {"model": row["name"]} for row in rows], ["model"], columns)
        sheet = with_winners(sheet, first["score"], only=SCORES[first["score"]].title)
        yield sheet._replace(notes=tuple(verdicts(rows)))


def is_ahead(row: Row) -> bool:
    """Whether a model is clearly better than the tuned kNN."""
    return is_clearly_behind(row | {"low": -row["high"], "high": -row["low"]})


def verdicts(rows: list[Row]) -> Iterator[str]:
    """Of one run: whether tuning paid, and whether kNN is the right tool."""
    for row in rows:
        if row["model"] == "default":
            yield (
                "Tuning clearly beats the default kNN."
                if is_clearly_behind(row)
                else "The default kNN is clearly better than the tuned one. Keep the default."
                if is_ahead(row)
                else "These rows cannot tell the tuned kNN from the default."
            )
    peers = [row for row in rows if row["model"] in ("linear", "forest")]
    if ahead := list(filter(is_ahead, peers)):
        yield f"The {_listed(ahead)} {_is(ahead)} clearly better: kNN is the wrong tool for this data."
    if behind := list(filter(is_clearly_behind, peers)):
        yield f"The {_listed(behind)} {_is(behind)} clearly worse."
    if level := [row for row in peers if not (is_ahead(row) or is_clearly_behind(row))]:
        yield f"The {_listed(level)} {_is(level)} not clearly better or worse."


def features(rows: list[Row]) -> Iterator[Sheet]:
    for own in group_rows(rows, ["dataset", "study"]).values():
        first = own[0]
        score = SCORES[first["score"]]
        gain = "it adds" if score.scale.sign > 0 else f"{score.title} saved"
        columns = {
            "without it": lambda row: format_score(row, "without"),
            gain: lambda row: format_score(row, "difference", sign="+"),
            "95% interval": lambda row: format_score(row, "low", "high", sign="+"),
            "verdict": lambda row: row["verdict"],
            "tuned weight": lambda row: f"{row['weight']:.2f}",
        }
        title = f"What each column does to the default kNN's {score.title}{score_unit(first, ' ({})')}"
        yield list_sheet(f"{title}: {run_name(first, rows)}", own, ["column"], columns)


def spaces(rows: list[Row]) -> Iterator[Sheet]:
    columns: dict[str, Callable[[Row], Any]] = {
        **{name: itemgetter(name) for name in ("scale", "missing", "metric", "weighting", "columns", "k", "rule")},
        "inner loss": lambda row: f"{row['loss']:.4f}",
        "use": lambda row: "blended" if row["blended"] else "dropped early" if row["dropped"] else "",
    }
    for own in group_rows(rows, ["dataset", "study"]).values():
        sheet = list_sheet(f"The spaces that were tried, best first: {run_name(own[0], rows)}", own, ["place"], columns)
        yield sheet._replace(winners=frozenset({(1, sheet.rows[0].index("inner loss"))}))


def winner(rows: list[Row], title: str = "The winner, as options") -> Sheet:
    """Of one run's spaces."""
    count = sum(row["blended"] for row in rows)
    use = f"blends the best {count} of the {len(rows)} spaces" if count > 1 else f"uses just this of {len(rows)} spaces"
    notes = (
        f"The tuned kNN, which predict --from applies, {use}.",
        "Give these options to predict. For a sweep, write --rules in place of --rule, and use new rows: the options "
        "were chosen on these rows, so their score here would be too good.",
    )
    return Sheet(title, code=rows[0]["options"], notes=notes)


def _listed(rows: list[Row]) -> str:
    return " and the ".join(MODELS[row["model"]] for row in rows)


def _is(rows: list[Row]) -> str:
    return "is" if len(rows) == 1 else "are"
