"""A job file, checked and turned into requests."""

import csv
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from everyk.api.jobs.combinations import combinations
from everyk.data import dataset_name
from everyk.data.files import read_text
from everyk.data.sources import safe_name
from everyk.errors import EverykError, suggest
from everyk.options.base import refuse_unknown
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.registry import KINDS, all_studies, study_named
from everyk.studies.base.request import Request

_OF_STUDIES = {*Reading.model_fields, *(name for study in all_studies() for name in study.options.model_fields)}


@dataclass(frozen=True)
class Job:
    families: list[list[Request]]
    """For each study and each of its data sets, a request for each combination of listed options."""
    running: dict[str, Any]
    """Options of `Running`, which all studies share."""
    out: str | None

    @property
    def requests(self) -> list[Request]:
        return [request for family in self.families for request in family]


def read_job(path: Path) -> Job:
    """Checks every key and value, but opens no data."""
    try:
        top = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise EverykError(f"There is no job file {path}. Check the path.") from None
    except UnicodeDecodeError:
        raise EverykError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise EverykError(f"{path} is not valid TOML: {error}. In a path, write / for \\.") from None
    where = str(path)
    try:
        if misplaced := [key for key in top if key in _OF_STUDIES]:
            raise EverykError(f"{misplaced[0]!r} belongs in a study. Move it below a line [[study]].")
        refuse_unknown(top, Running, also=("study", "out"))
        studies, out = top.pop("study", None), top.pop("out", None)
        if not (isinstance(studies, list) and studies and all(isinstance(study, dict) for study in studies)):
            raise EverykError("There is no study. Begin each with a line [[study]].")
        requests: dict[tuple[str, ...], Request] = {}
        families: list[list[Request]] = []
        for number, study in enumerate(studies, 1):
            where = f"{path}, study {study.get('name', number)!r}"
            for name in study.keys() & Running.model_fields.keys():
                if top.setdefault(name, study[name]) != study.pop(name):
                    raise EverykError(f"All studies of a job run together, so they need the same {name}.")
            families += (own := list(_families(study, path.parent)))
            for request in chain(*own):
                if requests.setdefault(tuple(store_of(request).casefold().split("/")), request) is not request:
                    raise EverykError(
                        f"Two results would be called {store_of(request)}. "
                        "Give each study, and each data set in it, a name of its own."
                    )
        where = str(path)
        Running.parse(top)
        return Job(families, top, None if out is None else _located("out", out, path.parent))
    except EverykError as error:
        raise EverykError(f"{where}: {error}") from None


def store_of(request: Request) -> str:
    """Its path within the job's folder."""
    return f"{request.study}/{request.name}.zarr"


def _families(study: dict[str, Any], folder: Path) -> Iterator[list[Request]]:
    kind = study.pop("kind", "sweep")
    if not isinstance(kind, str) or kind not in KINDS:
        raise EverykError(f"kind: {kind!r} is unknown. {suggest(str(kind), KINDS)}")
    second = study_named(kind).second_input or "test"
    refuse_unknown(study, study_named(kind).options, Reading, also=("name", "kind", "data", second, "published"))
    title, data = str(study.pop("name", kind)), study.pop("data", None)
    if title.casefold() in ("tables", "report.html"):
        raise EverykError(f"The name becomes a folder, and the job writes its own {title} there. Choose another.")
    if title != safe_name(title):
        raise EverykError(f"The name becomes a folder, and not every system takes it. Try {safe_name(title)!r}.")
    if not data:
        raise EverykError('It has no data. Add a line such as data = ["uci:glass"].')
    for entry in data if isinstance(data, list) else [data]:
        own = entry if isinstance(entry, dict) else {"path": entry}
        refuse_unknown(own, study_named(kind).options, Reading, also=("path", "name", second, "published"))
        options = study | own
        options |= {key: _located(key, options[key], folder) for key in (second, *Reading.paths) if key in options}
        for role, file in Reading.parse(options).role_files.items():
            if (folder / Path(file).expanduser()).exists():  # Or else it is a URL, or the name of a column.
                options[role] = _located(role, file, folder)
        source = _located("path", options.pop("path", None), folder)
        test, name = options.pop(second, None), options.pop("name", None)
        name = dataset_name(source) if name is None else safe_name(str(name))
        published = _published(options.pop("published", []), name, folder)
        family = []
        for values, chosen in combinations(options):
            study_named(kind).options.parse(chosen)
            Reading.parse(chosen)
            called = "-".join([title, *values])
            family.append(Request(kind, source, chosen, test=test, name=name, study=called, published=published))
        yield family


def _located(key: str, value: Any, folder: Path) -> str:
    if not isinstance(value, str):
        raise EverykError(f"{key} must be a path in quotes, not {value!r}.")
    return value if re.match(r"(uci|synthetic|example):|[\w+:]+://", value) else str(folder / Path(value).expanduser())


def _published(files: Any, dataset: str, folder: Path) -> list[dict[str, Any]]:
    """A data set's rows in CSV files of a paper's figures."""
    rows = []
    for file in files if isinstance(files, list) else [files]:
        path = Path(_located("published", file, folder))
        if not path.is_file():
            raise EverykError(f"published: there is no file {path}.")
        for row in csv.DictReader(read_text(str(path), "utf-8").splitlines()):
            if row.get("dataset") == dataset:
                rows.append({key: _figure(cell) for key, cell in row.items()})
    return rows


def _figure(cell: str) -> Any:
    return cell if not re.fullmatch(r"-?\d+(\.\d+)?", cell or "") else float(cell) if "." in cell else int(cell)
