"""Running a job, and writing what is derived from its stores."""

from collections.abc import Sequence

import xarray as xr

from everyk.api.jobs.combinations import execute_once_each
from everyk.api.jobs.file import Job, store_of
from everyk.errors import EverykError
from everyk.execution.schedulers import Progress
from everyk.execution.study import Study
from everyk.options.running import Running
from everyk.options.tables import FORMATS
from everyk.render.formats import render_sheets
from everyk.report import render
from everyk.scoring.comparisons import ranking_sheets
from everyk.scoring.runs import as_runs
from everyk.store.contents import state
from everyk.store.place import Place
from everyk.studies.base.request import Request
from everyk.tables.registry import TABLES, job_tables


def require_folder(out: str) -> Place:
    folder = Place.at(out)
    if folder.is_file() or state(folder) in ("finished", "unfinished"):
        raise EverykError(
            f"{folder} is a file or a store, and this run writes a folder of stores. Choose another --out."
        )
    return folder


def run_job(job: Job, out: str, running: Running, progress: Progress) -> list[xr.Dataset]:
    """Every input is read and checked before the first search."""
    folder = require_folder(out)
    derived = (folder / "report.html").exists() or (folder / "tables").entries()
    if derived and not (folder / "tables" / "README.txt").exists():
        raise EverykError(
            f"{folder} has tables or a report.html that no job wrote, so it is left alone. Choose another --out."
        )
    families = [[(_ready(request), (folder / store_of(request)).url) for request in each] for each in job.families]
    return execute_once_each(families, running, progress)


def _ready(request: Request) -> Study:
    try:
        return request.ready()
    except EverykError as error:
        raise EverykError(f"Study {request.study!r} of {request.name}: {error}") from None


def write_derived(results: Sequence[xr.Dataset], out: str) -> str:
    """Write every table that applies, in every format, and the report. Returns the main tables and any ranking."""
    folder, printed = Place.at(out), []
    (folder / "tables" / "README.txt").write(b"Each run of the job writes these tables, and ../report.html, again.\n")
    for name, frame, text in job_tables(results):
        for format, suffix in FORMATS.items():
            (folder / "tables" / f"{name}.{suffix}").write(text(format).encode())
        if name in ("accuracy", "error") and frame.k.nunique() > 13:  # A screen's width; the files have every k.
            frame = frame[frame.k.isin(range(1, 12, 2))]
        if TABLES[name].main and len(frame):
            printed.append(TABLES[name].text(frame))
    (folder / "report.html").write(render(results, title=str(folder).rpartition("/")[2]).encode())
    return "\n".join([*printed, render_sheets(ranking_sheets(as_runs(results)))]).rstrip("\n")
