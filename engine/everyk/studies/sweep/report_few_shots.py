"""What the report says of the sweeps that drew shots."""

from collections.abc import Iterator
from functools import partial

from everyk.render.canvas import COLOURS
from everyk.render.chapters import MAX_DETAILED, Answer, FigureSpec, Section, run_names
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import counted, format_score, score_unit
from everyk.studies.sweep.figures_few_shots import shot_curves


def shot_answers(runs: list[Run]) -> Iterator[Answer]:
    if not (drawn := [run for run in runs if run.has("shots")]):
        return
    curves = [frames.rows("shots", [run]) for run in drawn]
    details = [
        f"{name}. " * (len(drawn) > 1)
        + "Expect "
        + ", ".join(f"{format_score(row, 'honest')}{score_unit(row)} from {row['shots']}" for row in curve)
        + f" {'row' if curve[-1]['shots'] == 1 else 'rows'} of each class. "
        + f"The best score is {format_score(curve[0], 'all_rows')}{score_unit(curve[0])} with all rows."
        for name, curve in zip(run_names(drawn), curves, strict=True)
    ]
    fewest = curves[0][0]
    headline = (
        f"Expect {format_score(fewest, 'honest')}{score_unit(fewest)} {SCORES[fewest['score']].title} from "
        f"{counted(fewest['shots'], 'row')} of each class"
        if len(drawn) == 1
        else f"A curve for each of {len(drawn)} sweeps"
    )
    yield Answer("How good is it with few labels?", headline, details * (len(drawn) <= MAX_DETAILED), "shots")


def shot_sections(runs: list[Run]) -> Iterator[Section]:
    if not (drawn := [run for run in runs if run.has("shots")]):
        return
    alike: dict[tuple[str, str], list[tuple[Run, str]]] = {}
    for run, name in zip(drawn, run_names(drawn), strict=True):
        alike.setdefault((run.dataset, run.score), []).append((run, name))
    parts = [own[at : at + len(COLOURS)] for own in alike.values() for at in range(0, len(own), len(COLOURS))]
    yield Section(
        "shots",
        "Few-shot curves",
        "Each point is the mean over random draws of so many training rows of each class, at its best k and rule. The "
        "band is a 95% interval, which covers the luck of the draws and that of the examples.",
        [FigureSpec(part[0][0].dataset, partial(shot_curves, *map(list, zip(*part, strict=True)))) for part in parts],
        frames.sheets(drawn, "shots"),
    )
