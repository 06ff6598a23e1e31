"""Which cells of a sheet hold the best score. All that are equal as printed win, unless no cell loses."""

from collections.abc import Collection
from typing import Literal

from everyk.render.sheets import Sheet, is_number
from everyk.scoring.scores import SCORES


def with_winners(
    sheet: Sheet,
    score: str | int,
    per: Literal["row", "column", "sheet"] = "sheet",
    *,
    only: str | None = None,
    without: Collection[str] = (),
) -> Sheet:
    """`score` is a score's name, or else 1 if more is better and -1 if less is.

    `only` is the heading of the one column that competes. `without` names rows or columns that are no contenders.
    """
    sign, header = SCORES[score].scale.sign if isinstance(score, str) else score, sheet.rows[0]
    contests: dict[int, dict[tuple[int, int], float]] = {}
    for row, cells in enumerate(sheet.rows[1:], 1):
        for column in range(sheet.stub, len(cells)):
            name = header[column] if per == "row" else cells[0]
            if is_number(cell := cells[column].strip(" *")) and only in (None, header[column]) and name not in without:
                contest = {"row": row, "column": column, "sheet": 0}[per]
                contests.setdefault(contest, {})[row, column] = sign * float(cell.replace(",", ""))
    winners = set(sheet.winners)
    for merits in contests.values():
        if (best := max(merits.values())) > min(merits.values()):
            winners |= {place for place, merit in merits.items() if merit == best}
    return sheet._replace(winners=frozenset(winners))
