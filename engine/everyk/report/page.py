"""One HTML page that holds everything it shows."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from everyk.errors import without_secrets
from everyk.render.canvas import SIGNATURE, encode_figure
from everyk.render.chapters import Section, group_runs, run_names, run_noun
from everyk.render.formats import escape_unprintable
from everyk.render.sheets import Sheet
from everyk.report import recipe
from everyk.report.answers import answers
from everyk.report.sections import sections
from everyk.scoring.runs import Results, Run, as_runs
from everyk.scoring.wording import counted, short_list

MOST_FIGURES, MOST_BYTES = 60, 2_200_000
"""A section draws no further figure once it has this many, or they take this much of the page."""

_EVALUATIONS = {
    "leave-one-out": "by leave-one-out",
    "folds": "by folds",
    "time": "by time",
    "test": "on a test set",
    "random": "by random splits",
}
_FIGURES = re.compile(r"\s*([-+]?\d+(,\d{3})*(\.\d+)?( to | +[=/] +|[ *]*$))*")


def render(results: Results, title: str | None = None) -> str:
    """The report on one result or several, as the text of an HTML file that makes no request.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of any studies.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    str
        The page, with its figures inside it.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.local_k("uci:iris", k=[1, 3, 5], folds=3, predictors=["nearest"])
    >>> "Flowers" in everyk.report.render(result, title="Flowers")
    True
    """
    runs = as_runs(results)
    pages = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else escape_unprintable(value),
    )
    pages.filters |= {"counted": counted, "numeric_columns": _numeric_columns}
    datasets = list(dict.fromkeys(run.dataset for run in runs))
    return pages.get_template("page.html").render(
        signature=SIGNATURE,
        title=title
        or f"Nearest neighbours on {short_list(datasets) if len(datasets) <= 3 else f'{len(datasets)} data sets'}",
        scope=_scope(runs, len(datasets)),
        answers=list(answers(runs)),
        sections=[(section, list(_images(section))) for section in sections(runs)],
        notes=_notes(runs),
        recipes=[
            (name, recipe.command(run), recipe.settings(run)) for name, run in zip(run_names(runs), runs, strict=True)
        ],
    )


def _scope(runs: list[Run], datasets: int) -> str:
    if len(runs) > 1:
        studies = [counted(number, name) for name, number in Counter(map(run_noun, runs)).items()]
        return " · ".join([counted(datasets, "data set"), *studies])
    (run,) = runs
    examples, distance = counted(run.examples, "example"), f"{run.settings['metric']} distance"
    distance = f"{' or '.join(run.settings['metrics'])} distance" if "metrics" in run.settings else distance
    if not run.labelled:
        return f"{examples} · {distance}"
    target = counted(len(run.classes), "class", "classes") if len(run.classes) else "regression"
    return " · ".join([examples, target, distance, f"tested {_EVALUATIONS[run.evaluation]}"])


def _images(section: Section) -> Iterator[tuple[str, str]]:
    """Each figure's name and address. As an image, an SVG can neither run a script nor clash with another's ids."""
    room = MOST_BYTES
    for plate in section.plates[:MOST_FIGURES]:
        svg = " ".join(encode_figure(plate.draw(), "svg").decode().split())
        address = "data:image/svg+xml," + quote(svg, safe=" =:/;,.()+-")
        yield plate.name, address
        if (room := room - len(address)) < 0:
            return


def _notes(runs: list[Run]) -> dict[str, list[str]]:
    """What the runs said of each input, each sentence once."""
    notes = {}
    for dataset, own in group_runs(runs, lambda run: run.dataset).items():
        inputs = group_runs(own, lambda run: run.result.attrs["input_hash"]).values()
        for alike in inputs:
            name = short_list([dataset, *(run.study for run in alike if len(inputs) > 1)])
            said = dict.fromkeys(note for run in alike for note in json.loads(run.result.attrs["notes"]))
            notes[name] = list(map(without_secrets, said))  # A store of everyk 1.0.0 holds URLs whole.
    return notes


def _numeric_columns(sheet: Sheet) -> list[bool]:
    columns = enumerate(zip(*sheet.rows, strict=True))
    return [at >= sheet.stub and all(map(_FIGURES.fullmatch, cells[1:])) for at, cells in columns]
