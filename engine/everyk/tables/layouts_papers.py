"""The layouts of the papers' figures beside ours."""

from collections.abc import Iterator
from statistics import fmean

from everyk.render.sheets import Sheet, group_rows, list_sheet, pivot_sheet, study_column, with_notes
from everyk.scoring.wording import Row, percent
from everyk.studies.bag.tables import initials_legend, rule_initials
from everyk.tables.papers import truncated


def published(rows: list[Row]) -> Iterator[Sheet]:
    for measures, lay_out in (
        (["accuracy"], _accuracy),
        (["improvement", "significance"], _improvement),
        (["best_rules"], _best_rules),
    ):
        chosen = [row for row in rows if row["measure"] in measures]
        for key, own in group_rows(chosen, study_column(chosen)).items():
            sheet = lay_out(own)
            yield sheet._replace(title=", ".join([sheet.title, *key]))


def _accuracy(rows: list[Row]) -> Sheet:
    cells = [
        row
        | {"cell": f"{truncated(row['ours']) / 100:6.2f} {'=' if row['agrees'] else '/'} {percent(row['published'])}"}
        for row in rows
    ]
    lines = group_rows(rows, ["dataset"])
    for (k,), own in group_rows(rows, ["k"]).items():
        if len(own) == len(lines) > 1:
            ours, theirs = (percent(fmean(row[name] for row in own)) for name in ("ours", "published"))
            cells.append({"dataset": "Average", "k": k, "cell": f"{ours:>6} / {theirs}"})
    gaps = [abs(row["difference"]) for row in rows]
    return with_notes(
        [
            pivot_sheet(
                "Accuracy (%), ours / Table 1 of 2003", cells, ["dataset"], "k", "cell", heading=" k={}", cell=str
            )
        ],
        f"Mean absolute difference {percent(fmean(gaps))} points; "
        f"{sum(row['agrees'] for row in rows)} of {len(rows)} cells equal to the printed digit, "
        f"{sum(gap <= 0.01 for gap in gaps)} within 1 point.",
    )[0]


def _improvement(rows: list[Row]) -> Sheet:
    gains = [row for row in rows if row["measure"] == "improvement"]
    cells = [
        row | {"figure": f"{row['measure']}, {side}", "value": row[side]}
        for row in rows
        for side in ("ours", "published")
    ]
    cells += [row | {"figure": "improvement, ours as a ratio", "value": row["ratio"]} for row in gains]
    title = "Improvement of mproduct over the single classifier (%), beside Table 2 of 2005"
    return pivot_sheet(title, cells, ["dataset", "figure"], "train_size", "value", heading="N={}")._replace(
        notes=(
            f"At {sum(row['agrees'] for row in gains)} of {len(gains)} sizes both reach the same verdict: "
            "a significant gain, a significant loss, or neither.",
        )
    )


def _best_rules(rows: list[Row]) -> Sheet:
    columns = {
        "published": lambda row: rule_initials(row["published_rules"]),
        "our best": lambda row: rule_initials(row["best"]),
        "agrees": lambda row: "yes" if row["agrees"] else "no",
        "as good as our best": lambda row: rule_initials(row["rules"]),
    }
    return list_sheet("Best rules, beside Table 3 of 2005", rows, ["dataset", "train_size"], columns)._replace(
        notes=(
            initials_legend(f"{row['rules']} {row['published_rules']}" for row in rows),
            f"Our best rule is one of the paper's in {sum(row['agrees'] for row in rows)} of {len(rows)} cells. "
            f"In {sum(row['among'] for row in rows)}, a paired test cannot tell any of the paper's from our best.",
        )
    )
