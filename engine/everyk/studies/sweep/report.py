"""What the report says of sweeps."""

from collections.abc import Iterator
from functools import partial
from math import isnan
from statistics import fmean

from everyk.render.chapters import MAX_DETAILED, Answer, FigureSpec, Section, figure_per_run, run_names, warning_details
from everyk.render.sheets import Sheet, group_rows, is_clearly_better
from everyk.report import frames
from everyk.report.caveats import NO_COUNT, audit_answer, check_first
from everyk.schema import is_checked
from everyk.scoring.bounds import at_chance
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES
from everyk.scoring.strength import too_weak
from everyk.scoring.warnings import score_warnings
from everyk.scoring.wording import counted, format_score, percent, percent_range, score_unit, short_list
from everyk.studies.clean.audit import audit_sheets, outvoted_note
from everyk.studies.sweep.figures import score_curve, score_overview
from everyk.studies.sweep.figures_examples import correctness_map, point_map
from everyk.studies.sweep.layouts_advice import MATRIX, at_largest_k, baseline_answer, recommendation_sentences
from everyk.studies.sweep.report_few_shots import shot_answers, shot_sections

LISTED = 10
"""The suspects that are named for each sweep."""
AUDIT = "everyk audit STORE --out FILE"
BOUND = "The bound is the accuracy if each example were given its own best k."
CURVES = (
    "Each curve is a rule that weighs the k neighbours: under majority all count alike{}, and under inverse the nearer "
    "count more. The band is the best rule's 95% interval at each k."
)


def answers(runs: list[Run]) -> Iterator[Answer]:
    yield Answer("Which k and rule work best?", *best_choice(runs), "score")
    yield from shot_answers(runs)
    yield Answer("How far could any choice of k get?", *_bound(runs), "map")
    yield Answer("Which labels look wrong?", *audit_answer(runs, _suspects), "suspects")


def sections(runs: list[Run]) -> Iterator[Section]:
    if len(runs) > 1:
        yield Section(
            "overview",
            "All sweeps",
            "Each row is one sweep: the accuracy at its best k and rule, with a 95% interval. The gap from there to "
            "the bound is the most that a k for each example could add. The cross is the bound with the labels "
            "shuffled: the nearer it lies, the less the bound says.",
            [FigureSpec("all sweeps", partial(score_overview, runs))],
            frames.sheets(runs, "recommendation"),
        )
    yield Section(
        "score",
        "Score against k",
        f"{CURVES.format('')} The bound is the share of the examples that some k gets right under that rule; the "
        "others are unclassifiable. The dotted line is that bound with the labels shuffled: what trying every k "
        "reaches by luck alone.",
        figure_per_run(score_curve, runs),
        folded=frames.sheets(
            runs, "accuracy", "scorecard", "average", "bound", "bayes", *["retrieval"] * (len(runs) <= MAX_DETAILED)
        ),
        fold="The score at each k, the bound and other measures",
    )
    yield from shot_sections(runs)
    yield Section(
        "map",
        "Which k gets which example right",
        "Each line is an example, or the mean of several. From the bottom: the unclassifiable ones, which no k gets "
        "right; those that need a small k; those that need a large one; and those that every k gets right.",
        figure_per_run(correctness_map, runs),
        folded=frames.sheets(runs, "common-k"),
        fold="Good values of k that neighbours share",
    )
    if projected := [run for run in runs if is_checked(run.result)]:  # Another program's graph has no features.
        yield Section(
            "points",
            "Central and border points",
            "A central point is right at every k, a border point at some, and an unclassifiable point at none. The "
            "view keeps only the two directions of greatest spread, so points that touch may lie far apart.",
            figure_per_run(point_map, projected),
        )
    yield _suspect_lists(runs)
    yield _classes(runs)


def _suspect_lists(runs: list[Run]) -> Section:
    reading = (
        "The most suspect come first, each with the class that its neighbours suggest. A good k gets "
        "the example right, and the neighbours against it are the nearest training rows of the likeliest other class. "
        "Rows are named by their identifier, or else by their number in the input, from 0."
    )
    section = Section("suspects", "Suspect examples", reading, command=AUDIT)
    audits = [list(audit_sheets(run, frames.advice(run)["rule"], LISTED)) for run in runs]
    if len(runs) == 1:
        if weakness := too_weak(runs[0]):
            return Section("suspects", "Suspect examples", weakness, (), (), audits[0], "The lists, which say little")
        return section._replace(sheets=audits[0][:1], folded=audits[0][1:], fold="Suspects by class")
    counts, lists = [], []
    for name, run, own in zip(run_names(runs), runs, audits, strict=True):
        n, count = len(run.label), frames.outvoted_count(run)
        found = ["", "", "too weak to audit"] if too_weak(run) else [f"{count:,}", percent(count / n), ""]
        counts.append([name, f"{n:,}", *found])
        lists += [sheet._replace(title=f"{name}. {sheet.title.replace(f': {run.dataset}', '')}") for sheet in own]
    header = ["dataset", "examples", "outvoted", "outvoted (%)", "features"]
    rows = [row if any(map(too_weak, runs)) else row[:-1] for row in (header, *counts)]
    summary = Sheet("Outvoted labels", rows, notes=(outvoted_note(runs),))
    return section._replace(sheets=[summary], folded=lists, fold="Each sweep's suspects")


def _classes(runs: list[Run]) -> Section:
    recall, confusion = frames.sheets(runs, "recall"), frames.sheets(runs, "confusion")
    shown = recall if len(runs) == 1 and len(runs[0].classes) <= MATRIX else []
    return Section(
        "classes",
        "Classes",
        "At the best k and rule. Recall is the share of a class that is found; precision is the share of the answers "
        "naming that class that are right.",
        sheets=shown,
        folded=confusion if shown else [sheet for pair in zip(recall, confusion, strict=True) for sheet in pair],
        fold="Which class is taken for which" if shown else "Recall, precision and confusion",
    )


def _suspects(runs: list[Run]) -> tuple[str, list[str]]:
    counts = [frames.outvoted_count(run) for run in runs]
    shares = [count / len(run.label) for count, run in zip(counts, runs, strict=True)]
    details = [check_first(runs), outvoted_note(runs)]
    if not any(counts):
        return NO_COUNT, [*details, "No label is outvoted, but a wrong one can hide among neighbours that share it."]
    details.append("That is no count of wrong labels: where classes overlap or are small, right ones are outvoted too.")
    if len(runs) == 1:
        return f"{counts[0]:,} of {counted(len(runs[0].label), 'label')} outvoted ({percent(shares[0])}%)", details
    details.append(f"The share is highest in {run_names(runs)[shares.index(max(shares))]}.")
    return f"{percent_range(min(shares), max(shares))}% of the labels outvoted", details


def best_choice(runs: list[Run]) -> tuple[str, list[str]]:
    """The headline and the details of the best k and rule, for classes or for numbers."""
    advice = [frames.advice(run) for run in runs]
    if len(runs) == 1:
        (row,) = advice
        headline = f"k={row['k']}, {row['rule']}: expect {format_score(row, 'honest')}{score_unit(row)} {SCORES[row['score']].title}"
        instead = next((f", or {caution.instead}" for caution in score_warnings(runs[0]) if caution.instead), "")
        return headline + instead, list(recommendation_sentences(row))
    low, high = min(row["k"] for row in advice), max(row["k"] for row in advice)
    wins = sorted(group_rows(advice, ["rule"]).items(), key=lambda win: -len(win[1]))
    details = [f"The best rule is {', '.join(f'{rule} in {len(own)}' for (rule,), own in wins)} of {len(runs)} sweeps."]
    named = list(zip(run_names(runs), advice, strict=True))
    if len(runs) <= MAX_DETAILED:
        details = [f"{name}. {next(recommendation_sentences(row))}" for name, row in named]
    weak = [
        {"name": name, "always": baseline_answer(row)}
        for name, row in named
        if not is_clearly_better(row, row["baseline"])
    ]
    for (answer,), own in group_rows(weak, ["always"]).items():
        details.append(f"Not clearly better than always answering {answer}: {short_list(row['name'] for row in own)}.")
    if cut := [name for name, row in named if at_largest_k(row)]:
        details.append(f"The best k is the largest tried, so a larger one may do better: {short_list(cut)}.")
    if skewed := [name for name, row in named if row["score"] == "accuracy" and row["unbalanced"]]:
        details.append(f"Accuracy hides unbalanced classes in {short_list(skewed)}.")
    return (
        f"The best k runs from {low} to {high}" if low < high else f"k={low} in every sweep",
        details + warning_details(runs),
    )


def _bound(runs: list[Run]) -> tuple[str, list[str]]:
    named = list(zip(run_names(runs), runs, strict=True))
    if not (lucky := [name for name, run in named if at_chance(frames.bound(run))]):
        return _telling_bound(runs)
    luck = "Trying every k gets about as many examples right with the labels shuffled as with the real ones"
    if len(lucky) == len(runs):
        return "The bound says nothing here", [BOUND, f"{luck}."]
    headline, details = _telling_bound([run for name, run in named if name not in lucky])
    return headline, [*details, f"{luck} in {short_list(lucky)}. Those are left out here."]


def _telling_bound(runs: list[Run]) -> tuple[str, list[str]]:
    bounds = [frames.bound(run) for run in runs]
    most, luck = (percent(1 - fmean(row[name] for row in bounds)) for name in ("unclassifiable", "shuffled"))
    if len(runs) == 1:
        (run,), (row,) = runs, bounds
        never = round(row["unclassifiable"] * len(run.label))
        first = (
            f"Of the {len(run.label):,} examples, {counted(never, 'is', 'are')} unclassifiable: no k up to "
            f"{row['k_max']} gets {'it' if never == 1 else 'them'} right under the rule {row['rule']}."
        )
        first = first if never else f"Some k up to {row['k_max']} is right for every example ({row['rule']})."
    else:
        name, row = max(zip(run_names(runs), bounds, strict=True), key=lambda pair: pair[1]["unclassifiable"])
        highest = 1 - min(row["unclassifiable"] for row in bounds)
        first = f"The bound is lowest for {name}. Its mean over the {len(runs)} sweeps is {most}%."
        most, luck = percent_range(1 - row["unclassifiable"], highest), f"a mean of {luck}"
    by_luck = f": with the labels shuffled it still reaches {luck}%" * (
        not any(isnan(row["shuffled"]) for row in bounds)
    )
    flatters = f"Those k are picked with the labels in hand, so the bound flatters{by_luck}."
    return f"At most {most}% accuracy", [BOUND, flatters, first]
