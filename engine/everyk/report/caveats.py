"""The warnings that stand beside the answers, and the answer of an audit whose features are too weak."""

from collections.abc import Callable

from everyk.render.chapters import run_names
from everyk.scoring.runs import Run
from everyk.scoring.strength import too_weak
from everyk.scoring.wording import short_list
from everyk.studies.clean.audit import rank_suspects

FIRST = 5
"""The examples that an answer names from the top of an audit."""
NO_COUNT = "Check the top of the ranking"
"""The headline in place of a count of 0, which would read as if nothing were wrong."""


def audit_answer(runs: list[Run], answer: Callable[[list[Run]], tuple[str, list[str]]]) -> tuple[str, list[str]]:
    """The headline and details from `answer`, for those of the runs whose features are strong enough."""
    weak = [name for name, run in zip(run_names(runs), runs, strict=True) if too_weak(run)]
    if len(weak) == len(runs):
        return "The features are too weak to tell", [too_weak(runs[0]) if len(runs) == 1 else _too_weak(weak)]
    headline, details = answer([run for run in runs if not too_weak(run)])
    return headline, details + [f"{_too_weak(weak)} Those are left out here."] * bool(weak)


def check_first(runs: list[Run]) -> str:
    if len(runs) > 1:
        return "Each sweep's examples are ranked below, the most suspect first. Check those lists from the top."
    top = rank_suspects(runs[0], None, FIRST).head(FIRST)
    names = ", ".join(map(str, top["id" if "id" in top else "example"].tolist()))
    return f"Check the most suspect examples first: {names}."


def _too_weak(names: list[str]) -> str:
    return f"The features barely beat the baseline, and are too weak to audit, in {short_list(names)}."
