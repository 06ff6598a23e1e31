"""The layouts of the bagging tables."""

from collections.abc import Iterator

from everyk.render.sheets import (
    Sheet,
    group_rows,
    pivot_sheet,
    run_name,
    score_title,
    study_column,
    varying_columns,
    with_notes,
    with_winners,
)
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, percent

INITIALS = {"single": "SE", "sum": "S", "mproduct": "M", "product": "P", "max": "MX", "min": "MN", "vote": "V"}
INITIALS |= {"median": "MD", "exact": "E"}


def fusion(rows: list[Row]) -> list[Sheet]:
    sheets = []
    for alike in group_rows(rows, ["score"]).values():
        title, value = ("Error", "error") if alike[0]["score"] == "accuracy" else (score_title(alike[0]), "value")
        better = -1 if value == "error" else alike[0]["score"]
        for own in group_rows(alike, ["dataset", "study"]).values():
            own = [row for block in group_rows(own, ["features"]).values() for row in block]
            more = [
                row | {"rule": name, value: row[column]}
                for name, column in (("vetoed", "vetoed"), ("one class", "one_class"))
                for row in own
            ]
            sheet = pivot_sheet(f"{title} (%): {run_name(own[0], rows)}", own + more, _stub(own), "rule", value)
            sheets.append(with_winners(sheet, better, "row", without=("vetoed", "one class")))
        if varying_columns(alike, "dataset"):
            means = _means(f"{title} (%), mean over the sizes", alike, value)
            sheets += [with_winners(sheet, better, "row") for sheet in means]
    return with_notes(
        sheets,
        "Vetoed: test rows for which each class got no vote from at least one replica. "
        "One class: replicas whose rows all have the same class.",
    )


def improvement(rows: list[Row]) -> list[Sheet]:
    sheets = []
    for own in group_rows(rows, ["dataset", "study", "features", "k_choice"]).values():
        first = own[0]
        cells = [
            row | {"cell": percent(row["gain"], "+") + (" *" if row["gain_low"] > 0 or row["gain_high"] < 0 else "  ")}
            for row in own
        ]
        if first["score"] == "accuracy":
            cells += [row | {"rule": "significance", "cell": percent(row["significance"]) + "  "} for row in own]
        title = (
            f"Gain in {SCORES[first['score']].title} over the single classifier (points): {run_name(first, rows)}, "
            f"features {first['features']}, k={first['k_choice']}"
        )
        sheet = pivot_sheet(title, cells, ["rule"], "train_size", "cell", heading="N={}", cell="{:>8}".format)
        sheets.append(with_winners(sheet, 1, "column", without=("significance",)))
    return with_notes(sheets, "*: the paired 95% interval excludes 0. N: the training rows.")


def best_rule(rows: list[Row]) -> list[Sheet]:
    sheets = []
    for own in group_rows(rows, [*study_column(rows), "features", "k_choice", "score"]).values():
        cells = [
            row | {"place": place, "cell": f"{row['train_size']}: {initials(row['rules'])}"}
            for sizes in group_rows(own, ["dataset"]).values()
            for place, row in enumerate(sorted(sizes, key=lambda row: row["train_size"]), 1)
        ]
        first = own[0]
        title = (
            f"Rules not clearly worse than the best by {SCORES[first['score']].title}, best first: {first['study']}, "
            f"features {first['features']}, k={first['k_choice']}"
        )
        sheets.append(pivot_sheet(title, cells, ["dataset"], "place", "cell", heading="size {}", cell=str))
    return with_notes(sheets, f"Each cell begins with its training size. {legend(row['rules'] for row in rows)}")


def initials(rules: str) -> str:
    return " ".join(INITIALS.get(rule, rule) for rule in rules.split())


def legend(lists: Iterator[str]) -> str:
    used = set(" ".join(lists).split())
    return ", ".join(f"{initial}: {rule}" for rule, initial in INITIALS.items() if rule in used) + "."


def _stub(rows: list[Row]) -> list[str]:
    return [*varying_columns(rows, "features"), "train_size", "k"]


def _means(title: str, rows: list[Row], value: str) -> Iterator[Sheet]:
    for own in group_rows(rows, [*study_column(rows), "features", "k_choice"]).values():
        means = [
            sizes[0] | {value: sum(row[value] for row in sizes) / len(sizes)}
            for sizes in group_rows(own, ["dataset", "rule"]).values()
        ]
        if varying_columns(means, "dataset"):
            about = f"{own[0]['study']}, features {own[0]['features']}, k={own[0]['k_choice']}"
            yield pivot_sheet(f"{title}: {about}", means, ["dataset"], "rule", value, average=True)
