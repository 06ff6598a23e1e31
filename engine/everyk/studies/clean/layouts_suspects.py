"""What `everyk audit` prints."""

import textwrap
from collections import Counter
from collections.abc import Iterator

import numpy as np

from everyk.render.sheets import Sheet, group_rows, list_sheet, records
from everyk.scoring.findings import listed
from everyk.scoring.runs import Run
from everyk.scoring.strength import too_weak
from everyk.scoring.wording import Row, format_number, percent
from everyk.studies.clean import layouts as faults
from everyk.studies.clean.label_noise import audit_depth, outvoted
from everyk.studies.clean.layouts import sheets
from everyk.studies.clean.suspects import KINDS, audited, kinds
from everyk.studies.clean.target_noise import SUSPECT, target_noise
from everyk.studies.clean.twins import find_conflicts
from everyk.studies.sweep.layouts_advice import LISTED

FULL, HALF_FULL = 0.8, 0.5
"""One class fills the list if it has the first share of it, or the second and three times its share of the examples."""
RANKS = "The score only ranks the examples. A wrong label can have a low score, so check the list from the top."


def whole_audit(run: Run, rule: str | None, top: int) -> Iterator[Sheet]:
    """`audit_sheets`, after any warning that the features are too weak, and before any conflicts."""
    if weakness := too_weak(run):
        yield Sheet(notes=(f"Warning: {weakness}",))
    yield from audit_sheets(run, rule, top)
    if len(conflicts := listed(find_conflicts, run)):
        yield from sheets(faults.conflicts, conflicts, top)


def audit_sheets(run: Run, rule: str | None = None, top: int = 20) -> Iterator[Sheet]:
    frame = audited(run, rule, top)
    rule = rule or str(run.rules[0])
    name = "id" if run.has("id") else "example"
    if run.target_kind == "numbers":
        yield _targets(run, records(frame), name, rule)
    else:
        yield _suspects(run, records(frame.head(top)), name, rule)
        yield _classes(run, records(frame[frame["class_rank"] <= 3]), name, rule)


def _targets(run: Run, rows: list[Row], name: str, rule: str) -> Sheet:
    columns = {
        "target": lambda row: _exact(row["target"]),
        "suggested": lambda row: format_number(row["suggested"]),
        "estimate": lambda row: format_number(row["estimate"]),
        "score": lambda row: f"{row['score']:,.1f}",
        "nearest rows": lambda row: row["neighbours"],
    }
    score, _, depth = target_noise(run)
    note = (
        f"Suggested: the median target of the {depth} nearest rows. Score: how many typical errors the target lies "
        f"from it. It is above {SUSPECT:g} for {np.count_nonzero(score > SUSPECT):,} of the {run.examples:,} examples."
    )
    title = f"Most suspect targets: {run.dataset} (estimate under {rule})"
    return list_sheet(title, rows, [name], columns)._replace(notes=(note,))


def _exact(target: float) -> str:
    return f"{target:,.12g}"


def _suspects(run: Run, rows: list[Row], name: str, rule: str) -> Sheet:
    columns = {
        "label": lambda row: row["label"],
        "suggested": lambda row: row["suggested"],
        "score": lambda row: f"{row['score']:.3f}",
        "good k": lambda row: textwrap.shorten(row["good_k"].replace(",", ", "), 16, placeholder=" ...") or "none",
        "neighbours against": lambda row: row["neighbours"],
    }
    label, count = Counter(row["label"] for row in rows).most_common(1)[0]
    share = run.sizes[run.classes.tolist().index(label)] / len(run.label)
    warning = (
        f"Warning: {count} of these {len(rows)} are labelled {label!r}, which has {percent(share)}% of the examples. "
        "Its labels may be worse, or it may overlap another class. Check each class's own suspects too."
    )
    sheet = list_sheet(f"Most suspect labels: {run.dataset} (good k under {rule})", rows, [name], columns)
    filling = min(FULL, max(HALF_FULL, 3 * share))
    return sheet._replace(notes=(RANKS, *[warning] * bool(count >= max(3, filling * len(rows)))))


def outvoted_note(runs: list[Run]) -> str:
    depth, *others = {audit_depth(run) for run in runs}
    voters = "nearest rows" if others else f"{depth} nearest rows"
    who = f"over half of an example's {voters} are" if others or depth > 1 else "an example's nearest row is"
    return f"Outvoted: {who} of one other class."


def _classes(run: Run, rows: list[Row], name: str, rule: str) -> Sheet:
    names, classes = run.classes.tolist(), len(run.classes)
    by_kind = np.bincount(3 * run.label + kinds(run, run.rules.tolist().index(rule)), minlength=3 * classes)
    against = np.bincount(run.label[outvoted(run)], minlength=classes)
    counts = np.column_stack([run.sizes, by_kind.reshape(classes, 3), against])
    leading = {label: ", ".join(str(row[name]) for row in own) for (label,), own in group_rows(rows, ["label"]).items()}
    present = [at for at in np.argsort(-against, kind="stable") if run.sizes[at]]
    body = [[str(names[at]), *(f"{n:,}" for n in counts[at]), leading[names[at]]] for at in present[:LISTED]]
    notes = ["Central: every k is right. Border: some k. Unclassifiable: none.", outvoted_note([run])]
    notes += [f"These {LISTED} of the {len(present):,} classes have the most outvoted."] * (len(present) > LISTED)
    return Sheet("By class", [["label", "examples", *KINDS, "outvoted", "most suspect"], *body], 1, tuple(notes))
