"""The rankings that some runs allow, for a report or the end of a command."""

from collections.abc import Iterator
from contextlib import suppress

from everyk.errors import EverykError
from everyk.render.sheets import Sheet, records
from everyk.scoring.runs import Run
from everyk.scoring.wording import Row
from everyk.tables.registry import COMPARISON


def comparisons(runs: list[Run]) -> list[list[Row]]:
    """Rankings of the runs of one kind that share their examples: of all together, or else of each data set's.

    Runs that were made with different scores are ranked by each of those.
    """

    def ranked(own: list[Run]) -> list[list[Row]]:
        # The stores do not know of a positive class that was chosen for this output.
        positives = {str(run.classes[run.positive]) for run in own if run.positive is not None}
        positive = positives.pop() if len(positives) == 1 and all(len(run.classes) == 2 for run in own) else None
        rankings = []
        for score in sorted({run.score for run in own}):
            with suppress(EverykError):
                rankings.append(records(COMPARISON.make([run.result for run in own], score=score, positive=positive)))
        return rankings

    def make() -> list[list[Row]]:
        by_dataset = (
            [run for run in runs if run.dataset == name] for name in dict.fromkeys(run.dataset for run in runs)
        )
        return ranked(runs) or [ranking for own in by_dataset for ranking in ranked(own)]

    return runs[0].keep(("comparisons", *runs), make)


def ranking_sheets(runs: list[Run]) -> Iterator[Sheet]:
    """Of each kind of study, without the settings that a user has just typed. Runs that cannot be ranked give none."""
    for chapter in dict.fromkeys(run.chapter for run in runs if run.scored):
        for rows in comparisons([run for run in runs if run.chapter == chapter]):
            yield from COMPARISON.layout([row | {"settings": ""} for row in rows])
