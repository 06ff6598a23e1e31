"""The summary of a tuning."""

from collections.abc import Iterator
from contextlib import suppress

from everyk.render.sheets import Sheet, group_rows, records
from everyk.scoring.runs import NotApplicable, Run
from everyk.scoring.warnings import score_warnings
from everyk.scoring.wording import Row
from everyk.studies.tune.layouts import winner
from everyk.studies.tune.tables import features, spaces
from everyk.tables.summary_parts import table

NAMED = 6


def sheets(run: Run) -> Iterator[Sheet]:
    (scores,) = table("tuning", run)
    yield scores._replace(notes=(*scores.notes, *(f"Warning: {caution.text}" for caution in score_warnings(run))))
    yield winner(records(spaces(run)))
    with suppress(NotApplicable):
        yield Sheet(
            notes=(f"{' '.join(column_verdicts(records(features(run))))} The table `features` has the figures.",)
        )


def column_verdicts(rows: list[Row]) -> Iterator[str]:
    """From the table `features` of one run."""
    found = group_rows(rows, ["verdict"])
    for verdict, what in (("adds", "clearly add to"), ("costs", "clearly cost")):
        if own := found.get((verdict,)):
            more = f" and {len(own) - NAMED:,} more" * (len(own) > NAMED)
            yield f"Columns that {what} the default kNN: {', '.join(row['column'] for row in own[:NAMED])}{more}."
    if list(found) == [("not clear",)]:
        yield "No single column clearly adds to the default kNN, or costs it."
