"""What the report says of local-k runs."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from everyk.render.chapters import (
    Answer,
    FigureSpec,
    Section,
    chance_note,
    gains_headline,
    group_runs,
    run_names,
    warning_details,
)
from everyk.render.sheets import group_rows, run_name
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.wording import percent, percent_range, short_list
from everyk.studies.local_k.figures import predictor_gains


def answers(runs: list[Run]) -> Iterator[Answer]:
    headline, details = _local(runs)
    yield Answer("Can k be predicted for each example?", headline, details + warning_details(runs), "local-k")


def sections(runs: list[Run]) -> Iterator[Section]:
    protocols = group_runs(runs, lambda run: run.settings["protocol"])
    plates = [FigureSpec(name, partial(predictor_gains, own)) for name, own in protocols.items() if len(own) > 2]
    for run, name in zip(runs, run_names(runs), strict=True):
        if len(protocols[run.settings["protocol"]]) <= 2:
            plates.append(FigureSpec(name, partial(predictor_gains, run, title=name if len(runs) > 1 else None)))
    yield Section(
        "local-k",
        "A k for each example",
        "A predictor chooses a k for each example, without its label. Each mark is one predictor on one data set. To "
        "the right of the line it beats one fixed k, and clearly so if its paired 95% interval excludes 0. The oracle "
        "chooses with the label in hand, so it is no method but the bound, which no predictor can pass.",
        plates,
        folded=frames.sheets(runs, "local-k"),
        fold="The accuracy of each predictor",
    )


def _local(runs: list[Run]) -> tuple[str, list[str]]:
    rows = [row for row in frames.rows("local-k", runs) if row["predictor"] not in ("fixed", "oracle")]
    if not rows:
        return "No predictor was tried", []
    details = []
    for (protocol,), own in group_rows(rows, ["protocol"]).items():
        gains = {
            name: fmean(row["difference"] for row in its) for (name,), its in group_rows(own, ["predictor"]).items()
        }
        best = max(gains, key=gains.__getitem__)
        its = [row for row in own if row["predictor"] == best]
        spread = f"95% interval {percent_range(its[0]['low'], its[0]['high'], '+')}"
        details.append(
            f"Under the protocol {protocol}, {best} does best: {percent(gains[best], '+')} points against one fixed k "
            f"({spread if len(its) == 1 else f'mean of {len(its)} results'})."
            + " That protocol leaks held-out labels, so it flatters."
            * (protocol == "lookup")
        )
    fair = [row for row in rows if row["protocol"] == "nested"]
    judged = fair or rows
    caveat, better = "" if fair else " (labels leak)", [row for row in judged if row["low"] > 0]
    if not better:
        return f"No predictor clearly beats one fixed k{caveat}", details
    pairs = short_list(f"{row['predictor']} on {run_name(row, judged)}" for row in better)
    details.append(f"Clearly better than one fixed k: {pairs}. {chance_note(len(judged))}")
    return gains_headline(len(better), len(judged)) + caveat, details
