"""The warnings that stand beside the answers, and the answer of an audit whose features are too weak."""

from collections.abc import Callable

from everyk.render.wording import some
from everyk.report import frames
from everyk.report.parts import SPELLED_OUT
from everyk.scoring.cautions import cautions, warning_lines
from everyk.scoring.runs import Run
from everyk.scoring.strength import too_weak
from everyk.studies.clean.suspects import audited
from everyk.studies.sweep.layouts_advice import warned

FIRST = 5
"""The examples that an answer names from the top of an audit."""
NO_COUNT = "Check the top of the ranking"
"""The headline in place of a count of 0, which would read as if nothing were wrong."""


def warnings(runs: list[Run]) -> list[str]:
    """Each of them; or if they are many, the runs that they concern."""
    if len(runs) == 1:
        return [f"Warning: {caution.text}" for caution in cautions(runs[0])]
    rows = [{"name": name, "warnings": warning_lines(run)} for name, run in zip(frames.names(runs), runs, strict=True)]
    if len(each := warned(rows, lambda row: row["name"])) <= SPELLED_OUT:
        return each
    concerned = some(run.dataset for run in runs if cautions(run))
    return [f"Warning: The scores of {concerned} may mislead. The report on one of those alone says why."]


def audit_answer(runs: list[Run], answer: Callable[[list[Run]], tuple[str, list[str]]]) -> tuple[str, list[str]]:
    """The headline and details from `answer`, for those of the runs whose features are strong enough."""
    weak = [name for name, run in zip(frames.names(runs), runs, strict=True) if too_weak(run)]
    if len(weak) == len(runs):
        return "The features are too weak to tell", [too_weak(runs[0]) if len(runs) == 1 else _too_weak(weak)]
    headline, details = answer([run for run in runs if not too_weak(run)])
    return headline, details + [f"{_too_weak(weak)} Those are left out here."] * bool(weak)


def check_first(runs: list[Run]) -> str:
    if len(runs) > 1:
        return "Each sweep's examples are ranked below, the most suspect first. Check those lists from the top."
    top = audited(runs[0], None, FIRST).head(FIRST)
    names = ", ".join(map(str, top["id" if "id" in top else "example"].tolist()))
    return f"Check the most suspect examples first: {names}."


def _too_weak(names: list[str]) -> str:
    return f"The features barely beat the baseline, and are too weak to audit, in {some(names)}."
