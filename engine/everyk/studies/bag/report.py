"""What the report says of bagging."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from everyk.render.chapters import Answer, FigureSpec, Section, chance_note, gains_headline, run_names, warning_details
from everyk.render.sheets import group_rows, run_name
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.wording import Row, percent, percent_range
from everyk.studies.bag.figures import fusion_curves


def answers(runs: list[Run]) -> Iterator[Answer]:
    if gains := frames.rows("improvement", runs):
        headline, details = _bagging(gains)
        yield Answer("Does bagging help?", headline, details + warning_details(runs), "bagging")


def sections(runs: list[Run]) -> Iterator[Section]:
    cells = [
        (features, k, run, name)
        for run, name in zip(runs, run_names(runs), strict=True)
        for features, k in group_rows(frames.rows("fusion", [run]), ["features", "k_choice"])
    ]
    order = list(dict.fromkeys(cell[:2] for cell in cells))
    yield Section(
        "bagging",
        "Bagging",
        "A replica is a kNN on a random draw of the training rows. Each coloured mark is a rule that fuses the "
        "replicas' votes. Black is the single classifier, a plain kNN on all those rows, with its 95% interval. "
        "Bagging helps where a rule has less error, or a higher score; the paired tests in the tables say whether "
        "that is clear.",
        [
            FigureSpec(f"{name}, features {features}, k {k}", partial(fusion_curves, run, features, k, title=name))
            for features, k, run, name in sorted(cells, key=lambda cell: order.index(cell[:2]))
        ],
        folded=frames.sheets(runs, "best-rule", "fusion", "improvement"),
        fold="The best rules, their errors and their gains",
    )


def _bagging(rows: list[Row]) -> tuple[str, list[str]]:
    helps, hurts = sum(row["gain_low"] > 0 for row in rows), sum(row["gain_high"] < 0 for row in rows)
    gains = {rule: fmean(row["gain"] for row in own) for (rule,), own in group_rows(rows, ["rule"]).items()}
    ranked = ", ".join(f"{rule} {percent(gains[rule], '+')}" for rule in sorted(gains, key=lambda rule: -gains[rule]))
    details = [f"Mean gain over the single classifier, in points: {ranked}."]
    if helps:
        best = max(rows, key=lambda row: row["gain_low"])
        details.append(
            f"The surest gain is {percent(best['gain'], '+')} points "
            f"({percent_range(best['gain_low'], best['gain_high'], '+')}): {best['rule']} on {run_name(best, rows)}, with "
            f"{best['train_size']:,} training rows, features {best['features']} and k={best['k']}. {chance_note(len(rows))}"
        )
    if not helps and not hurts:
        return "It makes no clear difference", details
    tally = f"Each comparison is of one fusion rule at one training size. There is a clear loss in {hurts:,}."
    return gains_headline(helps, len(rows)), [tally, *details]
