"""What the report says of copies and outliers, for every run that holds neighbours."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from everyk.render.chapters import Answer, Section, run_names
from everyk.render.sheets import Sheet
from everyk.scoring.findings import Finder, listed
from everyk.scoring.runs import NotApplicable, Run
from everyk.scoring.wording import counted, short_list
from everyk.studies.clean.copy_lists import find_duplicates, find_leakage
from everyk.studies.clean.layouts import Lines, conflicts, duplicates, leakage, outliers, sheets
from everyk.studies.clean.outlying import find_outliers
from everyk.studies.clean.twins import find_conflicts

LISTED, NONE = 10, "No copies found"
FAULTS: dict[str, tuple[Finder, Lines]] = {
    "leakage": (find_leakage, leakage),
    "duplicates": (find_duplicates, duplicates),
    "conflicts": (partial(find_conflicts, default="auto"), conflicts),
    "outliers": (find_outliers, outliers),
}


class Found(NamedTuple):
    examples: int
    exact: int
    """Those of the examples that are at distance 0."""
    headline: str
    sheet: Sheet


Lists = dict[str, Found]
"""By the faults that a run can show."""


def answers(runs: list[Run]) -> Iterator[Answer]:
    if not (found := _found(runs)):
        return
    if len(found) == 1:
        ((_, lists),) = found
        headline, details = _copies(lists), [each.headline for each in lists.values() if each.examples]
    else:
        having = {
            fault: [name for name, lists in found if fault in lists and lists[fault].examples] for fault in FAULTS
        }
        copied = len({*having["leakage"], *having["duplicates"]})
        headline = f"Copies in {copied} of {len(found)} results" if copied else NONE
        details = [f"{fault.capitalize()}: {short_list(names)}." for fault, names in having.items() if names]
    yield Answer("Are there copies or outliers?", headline, details, "faults")


def _copies(lists: Lists) -> str:
    """The headline of one run."""
    for fault, where in (("leakage", " in the training set"), ("duplicates", "")):
        if (found := lists.get(fault)) and found.examples:
            count, kind = (found.exact, "an exact") if found.exact else (found.examples, "a near")
            return f"{counted(count, 'row has', 'rows have')} {kind} copy{where}"
    return NONE


def sections(runs: list[Run]) -> Iterator[Section]:
    if not (found := _found(runs)):
        return
    reading = (
        "A copy is identical to another row, or far nearer to it than all others are. That is a fault if one thing was "
        "recorded twice, but not if the values are few and repeat by nature. A conflict is a copy with another label "
        "or target. Examples are named by their identifier, or else by their row in the input, from 0."
    )
    section = Section("faults", "Copies and outliers", reading, command="everyk table STORE duplicates --format csv")
    if len(found) == 1:
        yield section._replace(sheets=list(_noted_once([each.sheet for each in found[0][1].values()])))
        return
    faults = [fault for fault in FAULTS if any(fault in lists for _, lists in found)]
    counts = [
        [name, *(f"{lists[fault].examples:,}" if fault in lists else "" for fault in faults)] for name, lists in found
    ]
    summary = Sheet("Examples with each fault", [["dataset", *faults], *counts])
    folded = [
        each.sheet._replace(title=f"{name}. {fault.capitalize()}")
        for name, lists in found
        for fault, each in lists.items()
        if each.examples
    ]
    yield section._replace(sheets=[summary], folded=folded, fold="The lists")


def _noted_once(sheets: list[Sheet]) -> Iterator[Sheet]:
    said: set[str] = set()
    for sheet in sheets:
        yield sheet._replace(notes=tuple(note for note in sheet.notes if note not in said))
        said.update(sheet.notes)


def _found(runs: list[Run]) -> list[tuple[str, Lists]]:
    found = {run: lists for run in runs if (lists := run.keep("faults", partial(_lists, run)))}
    return list(zip(run_names(list(found)), found.values(), strict=True))


def _lists(run: Run) -> Lists:
    """Without a test set, the rows that leak are among the duplicates."""
    lists = {}
    for fault, (find, lines) in FAULTS.items():
        if fault != "leakage" or run.evaluation == "test":
            with suppress(NotApplicable):
                frame = listed(find, run)
                (sheet,) = sheets(lines, frame, LISTED)
                distance = frame["distance"][frame["outlier"]] if "outlier" in frame else frame["distance"]
                headline, sheet = frame.attrs["notes"][0]["headline"], sheet._replace(title=fault.capitalize())
                lists[fault] = Found(len(distance), int((distance == 0).sum()), headline, sheet)
    return lists
