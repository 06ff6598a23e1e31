"""What the results say, in a headline and a few sentences for each question."""

from collections.abc import Iterator

from everyk.render.chapters import MAX_DETAILED, Answer, run_names, run_noun
from everyk.render.sheets import group_rows, is_clearly_behind
from everyk.report import frames
from everyk.report.parts import chapters
from everyk.schema import UNCHECKED_WARNING, is_checked
from everyk.scoring.comparisons import comparisons
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, counted, format_score, score_unit, short_list
from everyk.studies.clean import report as faults
from everyk.tables import layouts_ranking as ranking


def answers(runs: list[Run]) -> Iterator[Answer]:
    if unchecked := [name for name, run in zip(run_names(runs), runs, strict=True) if not is_checked(run.result)]:
        which = [f"That concerns {short_list(unchecked)}."] * (len(runs) > 1)
        yield Answer("Are the neighbours exact?", "Not checked by everyk", [UNCHECKED_WARNING, *which], "data")
    for _, own in chapters(runs):
        if own[0].scored and (rankings := comparisons(own)):
            yield Answer(f"Which {run_noun(own[0])} is best?", *_ranking(rankings), f"ranking-{own[0].chapter}")
    for chapter, own in chapters(runs):
        datasets = dict.fromkeys(run.dataset for run in own)
        about = short_list(datasets, MAX_DETAILED) * any(run.dataset not in datasets for run in runs)
        yield from (answer._replace(about=about) for answer in chapter.answers(own))
    yield from faults.answers(runs)
    if cells := [row for row in frames.rows("published", runs) if row["measure"] != "significance"]:
        notes = [sheet.notes[-1] for sheet in frames.sheets(runs, "published")]
        headline = f"Agreement in {sum(row['agrees'] for row in cells)} of {counted(len(cells), 'cell')}"
        yield Answer("Do the published figures come out again?", headline, notes, "published")


def _ranking(rankings: list[list[Row]]) -> tuple[str, list[str]]:
    details: list[str] = []
    caveats: list[str] = []
    for rows in rankings:
        best, sets = min(rows, key=lambda row: row["mean_rank"]), len(group_rows(rows, ["examples"]))
        score = SCORES[best["score"]].title
        if sets == 1:
            headline = f"{best['run']}: {format_score(best, 'value')}{score_unit(best)} {score}"
            about, verdict = f"{best['examples']}, by {score}. ", ranking.verdict(rows)
        else:
            behind = sum(is_clearly_behind(row) for row in rows if row["run"] == best["run"])
            headline, about = f"{best['run']}, over {sets} data sets", f"By {score}: {best['run']}. "
            verdict = f"Its mean rank is {best['mean_rank']:.2f}. It is clearly behind another run on {behind}."
        details.append(about * (len(rankings) > 1) + verdict)
        caveats += ranking.caveats(rows)
    if len({rows[0]["score"] for rows in rankings}) > 1:
        headline = f"{len(rankings)} rankings, as the runs' scores differ"
    elif len(rankings) > 1:
        headline = f"{len(rankings)} rankings"
    unlike = not all(row["tested_alike"] for rows in rankings for row in rows)
    headline = "The runs were not tested alike" if unlike else headline
    return headline, details[:MAX_DETAILED] + list(dict.fromkeys(caveats))[:MAX_DETAILED]
