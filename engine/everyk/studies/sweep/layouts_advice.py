"""The layouts of the recommendation, and of what it does to each class."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from everyk.options.studies import k_list
from everyk.render.sheets import (
    Sheet,
    group_rows,
    is_clearly_better,
    list_sheet,
    plain_mean_note,
    run_name,
    study_column,
    varying_columns,
    warning_notes,
)
from everyk.scoring.recommendation import centre_for
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, format_number, format_score, percent, score_unit

MATRIX, LISTED = 20, 40
"""With more classes than MATRIX there is no matrix; a list shows the LISTED worst."""
ALWAYS_BY_SCORE = dict.fromkeys(("brier", "log-loss"), "each class's share") | {"top5": "the five commonest classes"}


def recommendation(rows: list[Row]) -> Iterator[Sheet]:
    if len(rows) == 1:
        yield Sheet(notes=tuple(recommendation_sentences(rows[0])))
        return
    kinds = [row | {"target": SCORES[row["score"]].target, "always": baseline_answer(row)} for row in rows]
    for (target, answer), own in group_rows(kinds, ["target", "always"]).items():
        of_classes = {
            "worst recall": lambda row: percent(row["worst_recall"]),
            "unbalanced": lambda row: "yes" if row["unbalanced"] else "no",
        }
        columns = {
            "k": lambda row: row["k"],
            "rule": lambda row: row["rule"],
            "best": lambda row: format_score(row, "value"),
            "expect": lambda row: format_score(row, "honest"),
            "95% interval": lambda row: format_score(row, "low", "high"),
            "baseline": lambda row: format_score(row, "baseline"),
            **(of_classes if target == "classes" else {}),
            "k as good": lambda row: _as_good(row) + ", with gaps" * bool(row["worse_k"]),
        }
        scores = ", ".join(dict.fromkeys(SCORES[row["score"]].title for row in own))
        stub = ["dataset", *study_column(own), *varying_columns(own, "score")]
        note = f"Expect: the likely score on new data. Baseline: the score of always answering {answer}."
        sheet = list_sheet(f"Best k and rule by {scores}{score_unit(own[0], ' ({})')}", own, stub, columns)
        gaps = "With gaps: some k in that range are clearly worse. CSV names them as worse_k."
        notes = [note, *[gaps] * any(row["worse_k"] for row in own), *plain_mean_note(own)]
        yield sheet._replace(notes=(*notes, *warning_notes(own, partial(run_name, rows=rows))))


def _as_good(row: Row) -> str:
    k = k_list(row["as_good_k"])
    return f"{k[0]} to {k[-1]}" if len(k) > 1 else str(k[0])


def _spelled_out(k: str) -> str:
    """A k list in words, such as `2, 4, 6 and 9 to 12`."""
    parts = [list(map(str, k_list(part))) if ":" in part else [part.replace("-", " to ")] for part in k.split(",")]
    *others, last = (word for part in parts for word in part)
    return f"{', '.join(others)} and {last}" if others else last


def baseline_answer(row: Row) -> str:
    """The one answer that the baseline of the row's score gives."""
    if SCORES[row["score"]].target == "numbers":
        return f"the {centre_for(row['score'])}"
    one_class: str = "the commonest class" if pd.isna(row["positive"]) else "the positive class"
    return ALWAYS_BY_SCORE.get(row["score"], one_class)


def _always_by_name(row: Row) -> str:
    if SCORES[row["score"]].target == "numbers":
        return f"{baseline_answer(row)}, {format_number(row[centre_for(row['score'])])},"
    return ALWAYS_BY_SCORE.get(row["score"], repr(row["commonest" if pd.isna(row["positive"]) else "positive"]))


def at_largest_k(row: Row) -> bool:
    return bool(row["smallest_k"] < row["k"] == row["largest_k"])


def recommendation_sentences(row: Row) -> Iterator[str]:
    """The recommendation in plain words."""
    score, sign = SCORES[row["score"]], score_unit(row)
    title = score.title + ("" if pd.isna(row.get("positive")) else f" of {row['positive']!r}")
    rule = row["rule"] + " (the plain mean)" * bool(plain_mean_note([row]))
    yield (
        f"Best: k={row['k']}, rule {rule}, {title} {format_score(row, 'value')}{sign} "
        f"(95% interval {format_score(row, 'low', 'high')})."
    )
    if row["as_good_k"] != str(row["k"]):
        gaps = f", except {_spelled_out(row['worse_k'])}" if row["worse_k"] else ""
        yield f"As good, by a paired test under that rule: k from {_as_good(row)}{gaps}."
    if at_largest_k(row):
        yield "The best k is the largest tried, so a larger one may do better. Widen --k."
    yield f"Expect {format_score(row, 'honest')}{sign} on new data, without the optimism of having picked the best."
    yield from (f"Warning: {text}" for text in row["warnings"].splitlines())
    verdict = "" if is_clearly_better(row, row["baseline"]) else " The best is not clearly better."
    yield f"Baseline: always answering {_always_by_name(row)} scores {format_score(row, 'baseline')}{sign}.{verdict}"
    if verdict and row["smallest_k"] == row["largest_k"]:
        yield f"Only k={row['k']} was tried. Give --k a list."
    if score.target == "classes":
        yield from _on_classes(row)


def _on_classes(row: Row) -> Iterator[str]:
    yield f"Worst class: {row['worst_class']!r}, with a recall of {percent(row['worst_recall'])}%."
    if row["like_numbers"]:
        yield "The classes are many numbers, some with one example. For a quantity, sweep with --task regression."
    elif row["unbalanced"]:
        remedies = ["--score balanced (or f1) judges by the rare classes too"] * (row["score"] == "accuracy")
        remedies += ["--class-weight balanced lets a rare class win the vote"] * (row["class_weight"] == "none")
        yield (
            f"The classes are unbalanced: {row['rarest']!r} has {percent(row['rarest_share'])}% of the examples."
            + " Accuracy hides that." * (row["score"] == "accuracy")
            + f" {'; '.join(remedies)}." * bool(remedies)
        )


def recall(rows: list[Row]) -> Iterator[Sheet]:
    columns = {
        "examples": lambda row: f"{row['examples']:,}",
        "recall": lambda row: percent(row["recall"]),
        "precision": lambda row: percent(row["precision"]),
    }
    for own in group_rows(rows, ["dataset", "study"]).values():
        shown = own if len(own) <= LISTED else sorted(own, key=lambda row: row["recall"])[:LISTED]
        cut = (f"These are the worst of {len(own):,} classes; CSV has all.",) * (len(shown) < len(own))
        yield list_sheet(_title("Recall and precision (%)", own[0], rows), shown, ["label"], columns)._replace(
            notes=cut
        )


def confusion(rows: list[Row]) -> Iterator[Sheet]:
    for own in group_rows(rows, ["dataset", "study"]).values():
        counts: dict[tuple[object, object], int] = {
            (row["label"], None if pd.isna(row["predicted"]) else row["predicted"]): row["count"] for row in own
        }
        labels = list(dict.fromkeys(label for label, _ in counts))
        answers = sorted(dict.fromkeys([*labels, *(answer for _, answer in counts)]), key=lambda name: name is None)
        if len(answers) <= MATRIX:
            body = [[str(label), *(f"{counts.get((label, answer), 0):,}" for answer in answers)] for label in labels]
            yield Sheet(_title("Confusion", own[0], rows), [["label, taken for", *map(_answer, answers)], *body])
            continue
        mistakes = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda pair: -counts[pair])
        body = [[str(label), _answer(answer), f"{counts[label, answer]:,}"] for label, answer in mistakes[:LISTED]]
        note = f"{len(body)} of {len(mistakes):,} kinds of mistake; CSV has all."
        yield Sheet(_title("Commonest mistakes", own[0], rows), [["label", "taken for", "examples"], *body], 2, (note,))


def _answer(name: object) -> str:
    return "(undecided)" if name is None else str(name)


def _title(what: str, row: Row, rows: list[Row]) -> str:
    return f"{what}: {run_name(row, rows)}, k={row['k']}, {row['rule']}"
