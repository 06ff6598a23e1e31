"""What the report says of sweeps whose target is a number."""

from collections.abc import Iterator

import numpy as np

from everyk.render.chapters import Answer, Section, figure_per_run, run_names
from everyk.report import frames
from everyk.report.caveats import NO_COUNT, audit_answer, check_first
from everyk.scoring.runs import Run
from everyk.scoring.strength import too_weak
from everyk.scoring.wording import counted, percent, percent_range
from everyk.studies.clean.audit import audit_sheets
from everyk.studies.clean.noise import SUSPECT_SCORE, target_noise
from everyk.studies.sweep.figures_regression import error_curve, estimate_plot
from everyk.studies.sweep.report import AUDIT, CURVES, LISTED, best_choice


def answers(runs: list[Run]) -> Iterator[Answer]:
    yield Answer("Which k and rule estimate best?", *best_choice(runs), "error")
    yield Answer("Which targets look wrong?", *audit_answer(runs, _suspects), "suspect-targets")


def sections(runs: list[Run]) -> Iterator[Section]:
    yield Section(
        "error",
        "Error against k",
        f"{CURVES.format(', which gives the plain mean of their targets')} RMSE and MAE are in the target's units, and "
        "lower is better. R2 is 1 without error, and 0 for always answering the mean.",
        figure_per_run(error_curve, runs),
        frames.sheets(runs, "recommendation") if len(runs) > 1 else (),
        frames.sheets(runs, "error"),
        "The score at each k",
    )
    yield Section(
        "estimates",
        "Estimate against truth",
        "Each point is an example, estimated without its own target. An average of neighbours cannot leave their "
        "range, so the lowest targets come out too high and the highest too low.",
        figure_per_run(estimate_plot, runs),
    )
    reading = (
        "These targets lie farthest from those of their neighbours. Rows are named by their identifier, or else by "
        "their number in the input, from 0."
    )
    section = Section("suspect-targets", "Suspect targets", reading, command=AUDIT)
    lists = [
        sheet._replace(title=f"{name}. {sheet.title.replace(f': {run.dataset}', '')}") if len(runs) > 1 else sheet
        for name, run in zip(run_names(runs), runs, strict=True)
        for sheet in audit_sheets(run, frames.advice(run)["rule"], LISTED)
    ]
    if len(runs) > 1:
        yield section._replace(folded=lists, fold="Each regression's suspects")
    elif weakness := too_weak(runs[0]):
        yield Section("suspect-targets", "Suspect targets", weakness, folded=lists, fold="The list, which says little")
    else:
        yield section._replace(sheets=lists)


def _suspects(runs: list[Run]) -> tuple[str, list[str]]:
    counts = [int(np.count_nonzero(target_noise(run).score > SUSPECT_SCORE)) for run in runs]
    shares = [count / run.examples for count, run in zip(counts, runs, strict=True)]
    far = f"lies over {SUSPECT_SCORE:g} typical errors from the median of its neighbours' targets"
    if not any(counts):
        return NO_COUNT, [check_first(runs), f"No target {far}, but a wrong one can lie nearer."]
    details = [check_first(runs), f"A suspect {far}. That is no count of wrong targets: a true extreme is suspect too."]
    if len(runs) == 1:
        return f"{counts[0]:,} of {counted(runs[0].examples, 'target')} ({percent(shares[0])}%)", details
    return f"{percent_range(min(shares), max(shares))}% of the targets", details
