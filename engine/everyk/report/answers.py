"""What the results say, in a headline and a few sentences for each question."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from everyk.report import frames
from everyk.report.wording import STUDIES, counted, some
from everyk.tables.layouts import ranking
from everyk.tables.layouts.advice import at_largest_k, sentences
from everyk.tables.layouts.grids import Row, between, grouped, percent, run_name
from everyk.tables.runs import Run
from everyk.tables.scores import SCORES
from everyk.tables.suspects import conflicts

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
    for own in filter(None, (sweeps, bags)):
        if rankings := frames.comparisons(own):
            yield Answer(f"Which {STUDIES[own[0].kind]} is best?", *_ranking(rankings), f"ranking-{own[0].kind}")
    if sweeps:
        yield Answer("Which k and rule work best?", *_best(sweeps), "score")
        yield Answer("How far could any choice of k get?", *_bound(sweeps), "map")
        yield Answer("Which labels look wrong?", *_suspects(sweeps), "suspects")
    if locals_:
        yield Answer("Can k be predicted for each example?", *_local(locals_), "local-k")
    if bags and (gains := frames.rows("improvement", bags)):
        yield Answer("Does bagging help?", *_bagging(gains), "bagging")
    if cells := [row for row in frames.rows("published", runs) if row["measure"] != "significance"]:
        notes = [sheet.notes[-1] for sheet in frames.sheets(runs, "published")]
        headline = f"Agreement in {sum(row['agrees'] for row in cells)} of {counted(len(cells), 'cell')}"
        yield Answer("Do the published figures come out again?", headline, notes, "published")


def _ranking(rankings: list[list[Row]]) -> tuple[str, list[str]]:
    details = []
    for rows in rankings:
        best, sets = min(rows, key=lambda row: row["mean_rank"]), len(grouped(rows, ["examples"]))
        score = SCORES[best["score"]].title
        if sets == 1:
            headline = f"{best['run']}: {percent(best['value'])}% {score}"
            about, verdict = f"{best['examples']}, by {score}. ", next(ranking.compare(rows)).notes[-1]
        else:
            behind = sum(row["high"] < 0 for row in rows if row["run"] == best["run"])
            headline, about = f"{best['run']}, over {sets} data sets", f"By {score}: {best['run']}. "
            verdict = f"Its mean rank is {best['mean_rank']:.2f}. It is clearly behind another run on {behind}."
        details.append(about * (len(rankings) > 1) + verdict)
    if len({rows[0]["score"] for rows in rankings}) > 1:
        headline = f"{len(rankings)} rankings, as the runs' scores differ"
    elif len(rankings) > 1:
        headline = f"{len(rankings)} rankings"
    return headline, details[:SPELLED_OUT]


def _suspects(runs: list[Run]) -> tuple[str, list[str]]:
    counts, twins = [frames.suspects(run) for run in runs], [len(conflicts(run)) for run in runs]
    shares = [count / len(run.label) for count, run in zip(counts, runs, strict=True)]
    caution = (
        "A suspect's neighbours make another class likelier than its label. That is no count of wrong labels: "
        "where classes overlap, right ones are suspect too."
    )
    if not any(counts):
        caution = "For no example do the neighbours make another class likelier than its label."
    if len(runs) == 1:
        identical = [f"Examples with an identical row that has another label: {twins[0]:,}."] * bool(twins[0])
        return f"{counts[0]:,} of {counted(len(runs[0].label), 'label')} ({percent(shares[0])}%)", [caution, *identical]
    details = [caution, *[f"The share is highest in {frames.names(runs)[shares.index(max(shares))]}."] * any(counts)]
    if clashing := [run.dataset for run, count in zip(runs, twins, strict=True) if count]:
        details.append(f"Identical rows have different labels in {some(clashing)}.")
    return f"{between(min(shares), max(shares))}% of the labels" if any(counts) else "None", details


def _best(runs: list[Run]) -> tuple[str, list[str]]:
    advice = [frames.advice(run) for run in runs]
    if len(runs) == 1:
        (row,) = advice
        headline = f"k={row['k']}, {row['rule']}: expect {percent(row['honest'])}% {SCORES[row['score']].title}"
        return headline, list(sentences(row))
    low, high = min(row["k"] for row in advice), max(row["k"] for row in advice)
    wins = sorted(grouped(advice, ["rule"]).items(), key=lambda win: -len(win[1]))
    details = [f"The best rule is {', '.join(f'{rule} in {len(own)}' for (rule,), own in wins)} of {len(runs)} sweeps."]
    named = list(zip(frames.names(runs), advice, strict=True))
    if len(runs) <= SPELLED_OUT:
        details = [f"{name}. {next(sentences(row))}" for name, row in named]
    if weak := [name for name, row in named if row["low"] <= row["baseline"]]:
        details.append(f"Not clearly better than always answering the commonest class: {some(weak)}.")
    if cut := [name for name, row in named if at_largest_k(row)]:
        details.append(f"The best k is the largest tried, so a larger one may do better: {some(cut)}.")
    if skewed := [name for name, row in named if row["unbalanced"] and row["score"] == "accuracy"]:
        details.append(f"Accuracy hides unbalanced classes in {some(skewed)}.")
    return f"The best k runs from {low} to {high}" if low < high else f"k={low} in every sweep", details


def _bound(runs: list[Run]) -> tuple[str, list[str]]:
    bounds = [frames.bound(run) for run in runs]
    most, luck = (percent(1 - fmean(row[name] for row in bounds)) for name in ("unclassifiable", "shuffled"))
    if len(runs) == 1:
        (run,), (row,) = runs, bounds
        never = round(row["unclassifiable"] * len(run.label))
        first = f"Every k up to {row['k_max']} fails on {never:,} of the {len(run.label):,} examples ({row['rule']})."
        first = first if never else f"Some k up to {row['k_max']} is right for every example ({row['rule']})."
    else:
        name, row = max(zip(frames.names(runs), bounds, strict=True), key=lambda pair: pair[1]["unclassifiable"])
        highest = 1 - min(row["unclassifiable"] for row in bounds)
        first = f"The bound is lowest for {name}. Its mean over the {len(runs)} sweeps is {most}%."
        most, luck = between(1 - row["unclassifiable"], highest), f"a mean of {luck}"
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
    return _gains(len(better), len(judged)) + caveat, details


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
    tally = f"Each comparison is of one fusion rule at one training size. There is a clear loss in {hurts:,}."
    return _gains(helps, len(rows)), [tally, *details]


def _gains(clear: int, comparisons: int) -> str:
    if not clear:
        return f"No clear gain in {counted(comparisons, 'comparison')}"
    opening = "Seldom: a" if clear <= comparisons / 20 else "A"
    return f"{opening} clear gain in {clear:,} of {counted(comparisons, 'comparison')}"


def _luck(comparisons: int) -> str:
    return "Where nothing differs, about one comparison in 40 looks like a clear gain." * (comparisons > 1)
