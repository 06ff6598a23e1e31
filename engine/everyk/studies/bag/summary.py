"""The summary of bagging."""

from collections.abc import Iterator
from dataclasses import asdict

from everyk.render.sheets import Sheet, group_rows, records
from everyk.scoring.candidates import main_candidates
from everyk.scoring.recommendation import recommend
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import percent, percent_range
from everyk.studies.bag.tables import improvement
from everyk.studies.sweep.layouts_advice import recommendation_sentences
from everyk.tables.summary_parts import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("fusion", run)
    if len(run.rules) > 1 and "single" in run.rules:
        yield Sheet(notes=tuple(_bagging_verdicts(run)))
    advice = asdict(recommend(run))
    about = main_candidates(run).about
    yield Sheet(
        f"With {about['train_size']:,} training rows and features {about['features']}:",
        notes=tuple(recommendation_sentences(advice)),
    )


def _bagging_verdicts(run: Run) -> Iterator[str]:
    """A line for the only setting, or for each in which the best fusion clearly differs from the single classifier."""
    cells, unclear = group_rows(records(improvement(run)), ["features", "train_size", "k"]), 0
    for (features, size, k), rows in cells.items():
        best = max(rows, key=lambda row: row["gain"])
        verdict = "helps" if best["gain_low"] > 0 else "hurts" if best["gain_high"] < 0 else ""
        if not verdict and len(cells) > 1:
            unclear += 1
            continue
        yield (
            f"Bagging {verdict or 'makes no clear difference'} at N={size}, features {features}, k={k}: {best['rule']} "
            f"{percent(best['gain'], '+')} points of {SCORES[run.score].title} "
            f"({percent_range(best['gain_low'], best['gain_high'], '+')})."
        )
    if unclear:
        yield f"Bagging makes no clear difference in {unclear} of the {len(cells)} settings above."
