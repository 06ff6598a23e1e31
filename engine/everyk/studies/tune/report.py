"""What the report says of tunings."""

from collections.abc import Iterator

from everyk.render.chapters import MAX_DETAILED, Answer, Section, figure_per_run, run_names, warning_details
from everyk.render.sheets import is_clearly_behind, run_name
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import counted, format_score, score_unit, short_list
from everyk.studies.tune.figures import feature_gains, model_scores
from everyk.studies.tune.layouts import MODELS, is_ahead, verdicts, winner
from everyk.studies.tune.summary import column_verdicts

BY_CHANCE = "Each verdict rests on a 95% interval, so about one useless column in 40 is called useful by chance."


def answers(runs: list[Run]) -> Iterator[Answer]:
    headline, details = _of_one(runs[0]) if len(runs) == 1 else _of_several(runs)
    yield Answer("How good is a tuned kNN?", headline, details + warning_details(runs), "tuning")
    if rows := frames.rows("features", runs):
        adds, costs = (sum(row["verdict"] == verdict for row in rows) for verdict in ("adds", "costs"))
        details = [
            f"{name}: " * (len(runs) > 1) + " ".join(column_verdicts(own))
            for run, name in zip(runs, run_names(runs), strict=True)
            if (own := frames.rows("features", [run]))
        ]
        headline = f"Of {counted(len(rows), 'column')}: {adds:,} clearly useful, {costs:,} clearly harmful"
        headline = headline if adds or costs else f"No clear effect in {counted(len(rows), 'column')}"
        details = details[:MAX_DETAILED] + [BY_CHANCE] * bool(adds and len(rows) > 1)
        yield Answer("Which columns matter?", headline, details, "features")


def sections(runs: list[Run]) -> Iterator[Section]:
    titles = [f"The winner{f' on {name}' * (len(runs) > 1)}, as options" for name in run_names(runs)]
    winners = [winner(frames.rows("spaces", [run]), title) for run, title in zip(runs, titles, strict=True)]
    is_few = len(runs) <= MAX_DETAILED
    yield Section(
        "tuning",
        "Tuning",
        "A space is a way to measure distance: a metric, a scale and weights of the columns. The winner is the best "
        "one, and the tuned kNN averages the votes of the best few. The whole search was repeated without each fold, "
        "so no example helped to make the model that it tests. All models met the same examples: go by the paired "
        "differences in the table, which are sharper than the bars.",
        figure_per_run(model_scores, runs),
        sheets=[*frames.sheets(runs, "tuning"), *winners * is_few],
        folded=[*winners * (not is_few), *frames.sheets(runs, "spaces")],
        fold="The spaces that were tried",
    )
    if having := [run for run in runs if frames.rows("features", [run])]:
        yield Section(
            "features",
            "What each column adds",
            "Each mark is the default kNN with all columns, against the same without that one. To the right of the "
            "line the column helps, and clearly so if its paired 95% interval excludes 0. Of two columns that say the "
            "same, neither seems to help, so do not drop both. The bars show the weights that tuning gave.",
            figure_per_run(feature_gains, having),
            folded=frames.sheets(having, "features"),
            fold="The figures for each column",
        )


def _of_one(run: Run) -> tuple[str, list[str]]:
    tuned, *others = rows = frames.rows("tuning", [run])
    beside = ", ".join(f"{MODELS[row['model']]} {format_score(row, 'value')}{score_unit(row)}" for row in others)
    interval = f"95% interval {format_score(tuned, 'value_low', 'value_high')}{score_unit(tuned)}. On the same folds: {beside}."
    return f"{format_score(tuned, 'value')}{score_unit(tuned)} {SCORES[tuned['score']].title}", [
        interval,
        " ".join(verdicts(rows)),
    ]


def _of_several(runs: list[Run]) -> tuple[str, list[str]]:
    rows, details = frames.rows("tuning", runs), []
    for model in ("linear", "forest"):
        if own := [row for row in rows if row["model"] == model]:
            ahead = [run_name(row, rows) for row in own if is_ahead(row)]
            details.append(
                f"The {MODELS[model]} is clearly worse on {sum(map(is_clearly_behind, own))}, and clearly better on "
                f"{len(ahead)}{f': {short_list(ahead)}' * bool(ahead)}."
            )
    gains = sum(is_clearly_behind(row) for row in rows if row["model"] == "default")
    return f"Clearly better than the default in {gains} of {len(runs)} runs", details
