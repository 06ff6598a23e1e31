"""What the results say, in a headline and a few sentences for each question."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from everyk.report import frames
from everyk.report.wording import counted, some
from everyk.tables.layouts.advice import sentences
from everyk.tables.layouts.grids import Row, between, grouped, percent, run_name
from everyk.tables.runs import Run
from everyk.tables.scores import SCORES

SPELLED_OUT = 4
"""With more results than this, an answer sums them up and leaves each one's to the tables."""


class Answer(NamedTuple):
    question: str
    headline: str
    details: list[str]
    section: str
    """Where the evidence is."""


def answers(runs: list[Run]) -> Iterator[Answer]:
    sweeps, locals_, bags = ([run for run in runs if run.kind == kind] for kind in ("sweep", "local-k", "bag"))
    if sweeps:
        yield Answer("Which k and rule work best?", *_best(sweeps), "score")
        yield Answer("How far could any choice of k get?", *_bound(sweeps), "map")
    if locals_:
        yield Answer("Can k be predicted for each example?", *_local(locals_), "local-k")
    if bags and (gains := frames.rows("improvement", bags)):
        yield Answer("Does bagging help?", *_bagging(gains), "bagging")
    if cells := [row for row in frames.rows("published", runs) if row["measure"] != "significance"]:
        notes = [sheet.notes[-1] for sheet in frames.sheets(runs, "published")]
        headline = f"{sum(row['agrees'] for row in cells)} of {counted(len(cells), 'cell')} agree"
        yield Answer("Do the published figures come out again?", headline, notes, "published")


def _best(runs: list[Run]) -> tuple[str, list[str]]:
    advice = [frames.advice(run) for run in runs]
    if len(runs) == 1:
        (row,), weighted = advice, runs[0].settings["class_weight"] == "balanced"
        headline = f"k={row['k']}, {row['rule']}: expect {percent(row['honest'])}% {SCORES[row['score']].title}"
        return headline, list(sentences(row, weighted))
    low, high = min(row["k"] for row in advice), max(row["k"] for row in advice)
    wins = sorted(grouped(advice, ["rule"]).items(), key=lambda win: -len(win[1]))
    details = [f"The best rule is {', '.join(f'{rule} in {len(own)}' for (rule,), own in wins)} of {len(runs)} sweeps."]
    named = list(zip(frames.names(runs), advice, strict=True))
    if len(runs) <= SPELLED_OUT:
        details = [f"{name}. {next(sentences(row))}" for name, row in named]
    if weak := [name for name, row in named if row["low"] <= row["baseline"]]:
        details.append(f"Not clearly better than always answering the commonest class: {some(weak)}.")
    if skewed := [name for name, row in named if row["unbalanced"] and row["score"] == "accuracy"]:
        details.append(f"Accuracy hides unbalanced classes in {some(skewed)}.")
    return f"The best k runs from {low} to {high}" if low < high else f"k={low} in every sweep", details


def _bound(runs: list[Run]) -> tuple[str, list[str]]:
    bounds = [frames.bound(run) for run in runs]
    most, luck = (percent(1 - fmean(row[name] for row in bounds)) for name in ("unclassifiable", "shuffled"))
    if len(runs) == 1:
        (run,), (row,) = runs, bounds
        never = round(row["unclassifiable"] * len(run.label))
        first = f"No k up to {row['k_max']} gets {never:,} of the {len(run.label):,} examples right ({row['rule']})."
        first = first if never else f"Some k up to {row['k_max']} is right for every example ({row['rule']})."
    else:
        name, row = max(zip(frames.names(runs), bounds, strict=True), key=lambda pair: pair[1]["unclassifiable"])
        first = f"That is the mean of {len(runs)} sweeps. The lowest is {percent(1 - row['unclassifiable'])}% ({name})."
    flatters = (
        "The bound picks each example's k with its label in hand, so it flatters: "
        f"with the labels shuffled it still reaches {luck}%."
    )
    return f"At most {most}% accuracy", [first, flatters]


def _local(runs: list[Run]) -> tuple[str, list[str]]:
    rows = [row for row in frames.rows("local-k", runs) if row["predictor"] not in ("fixed", "oracle")]
    if not rows:
        return "No predictor was tried", []
    details = []
    for (protocol,), own in grouped(rows, ["protocol"]).items():
        gains = {name: fmean(row["difference"] for row in its) for (name,), its in grouped(own, ["predictor"]).items()}
        best = max(gains, key=gains.__getitem__)
        its = [row for row in own if row["predictor"] == best]
        spread = f"95% interval {between(its[0]['low'], its[0]['high'], '+')}"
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
    pairs = some(f"{row['predictor']} on {run_name(row, judged)}" for row in better)
    details.append(f"Clearly better than one fixed k: {pairs}. {_luck(len(judged))}")
    return f"A clear gain in {len(better)} of {counted(len(judged), 'comparison')}{caveat}", details


def _bagging(rows: list[Row]) -> tuple[str, list[str]]:
    helps, hurts = sum(row["gain_low"] > 0 for row in rows), sum(row["gain_high"] < 0 for row in rows)
    gains = {rule: fmean(row["gain"] for row in own) for (rule,), own in grouped(rows, ["rule"]).items()}
    ranked = ", ".join(f"{rule} {percent(gains[rule], '+')}" for rule in sorted(gains, key=lambda rule: -gains[rule]))
    details = [f"Mean gain over the single classifier, in points: {ranked}."]
    if helps:
        best = max(rows, key=lambda row: row["gain_low"])
        details.append(
            f"The surest gain is {percent(best['gain'], '+')} points "
            f"({between(best['gain_low'], best['gain_high'], '+')}): {best['rule']} on {run_name(best, rows)}, with "
            f"{best['train_size']:,} training rows, features {best['features']} and k={best['k']}. {_luck(len(rows))}"
        )
    if not helps and not hurts:
        return "It makes no clear difference", details
    return f"It clearly helps in {helps:,} and hurts in {hurts:,} of {counted(len(rows), 'comparison')}", details


def _luck(comparisons: int) -> str:
    return "Where nothing differs, about one comparison in 40 looks like a clear gain." * (comparisons > 1)
