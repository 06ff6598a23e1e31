"""The commands that read data."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everyk.cli import outputs, terminal
from everyk.cli.flags import flags, given, local_path
from everyk.errors import EverykError, shown
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.registry import StudySpec, all_studies
from everyk.studies.predict import Assurance, Prediction

if TYPE_CHECKING:
    import xarray as xr

_data = click.argument("data")
_SECOND_INPUTS = {
    "test": "Evaluate on this test set. Its columns are matched by name.",
    "queries": "Find the neighbours of these rows among those of DATA. Their columns are matched by name.",
}
_OF_SECOND_SET = ("test_labels", "test_encoding")
_out = click.option(
    "--out", metavar="STORE", help="Keep the result in this Zarr store, a path or a URL. The run can then be resumed."
)
_name = click.option("--name", metavar="NAME", help="The data set's name in tables. By default the file's.")


def _command(study: StudySpec) -> click.Command:
    second = study.second_input

    def run_study(**options: Any) -> None:
        test = options.pop(second) if second else None
        _study(study.kind, test=test, **given(options))

    command = _out(_name(flags(study.options, Reading, Running, without=() if second else _OF_SECOND_SET)(run_study)))
    if second:
        command = click.option(f"--{second}", metavar="FILE", help=_SECOND_INPUTS[second])(command)
    return click.command(study.kind, help=study.help)(_data(command))


def _study(
    kind: str, data: str, test: str | None = None, out: str | None = None, name: str | None = None, **options: Any
) -> None:
    from everyk.api.jobs.combinations import combinations, execute_once_each
    from everyk.studies.base.request import Request
    from everyk.tables.summary import summary_of_all

    running, studies = Running.parse(options), []
    outputs.warn_of_file_name(out or "")
    for values, chosen in combinations(options):
        title = "-".join(values)
        study = Request(kind, data, chosen, test=test, name=name, study=title or None).ready()
        studies.append((study, f"{out}/{title}.zarr" if out and title else out))
    if out and len(studies) > 1:
        from everyk.api.jobs.running import require_folder

        require_folder(out)
    with terminal.progress() as progress:
        results = execute_once_each([studies], running, progress)
    terminal.show("\n\n".join(map(_needs, results)) if running.dry_run else summary_of_all(results))


@click.command()
@click.argument("job", type=click.Path(path_type=Path))
@click.option(
    "--out", metavar="FOLDER", help="Where the stores, tables and report go. By default outputs/ and the job's name."
)
@flags(Running)
def run(job: Path, out: str | None, **options: Any) -> None:
    """Run the studies of a job file side by side, and write their tables and report."""
    from everyk.api.jobs.file import read_job
    from everyk.api.jobs.running import run_job, write_derived

    parsed = read_job(job)
    running, folder = Running.parse(parsed.running | given(options)), out or parsed.out or f"outputs/{job.stem}"
    with terminal.progress() as progress:
        results = run_job(parsed, folder, running, progress)
    if running.dry_run:
        terminal.show("\n\n".join(map(_needs, results)))
        return
    terminal.show(write_derived(results, folder))
    terminal.note(f"Wrote the stores, their tables and report.html to {shown(folder)}.")


@click.command()
@click.argument("train")
@click.argument("new")
@click.option(
    "--from",
    "from_",
    metavar="STORE|FOLDER",
    help="A sweep of TRAIN, whose recommended settings apply; a tuning; or a folder, for its best sweep.",
)
@click.option(
    "--out",
    metavar="FILE",
    type=local_path,
    help="Write the predictions to this CSV file, not to standard output.",
)
@click.option(
    "--explain", metavar="FILE", type=local_path, help="Write a line for each new row and voter to this CSV file."
)
@flags(Prediction, Assurance, Reading, Running, without=("overwrite",))
def predict(train: str, new: str, out: Path | None, explain: Path | None, **options: Any) -> None:
    """Predict the classes or numbers of the rows of NEW by their neighbours in TRAIN.

    Without --from or --k, a leave-one-out sweep of TRAIN chooses k and the rule first.
    """
    from everyk.render.formats import to_csv
    from everyk.studies.predict.answer_columns import answer_frame
    from everyk.studies.predict.explanations import explanation
    from everyk.studies.predict.functions import predictor

    if out and explain and out.resolve() == explain.resolve():
        raise EverykError(f"--out and --explain both name {out}. Give each a file of its own.")
    if out:
        outputs.require_free(out, "predictions")
    if explain:
        outputs.require_free(explain, "explanation", "--explain")
    with terminal.progress() as progress:
        chosen = predictor(train, new, given(options), progress)
        if options["dry_run"]:
            terminal.show(_needs(chosen.answers()))
            return
        answers = answer_frame(chosen, Assurance.parse(options))
        lines = explanation(chosen) if explain else None
    if "set" in answers:
        answers["set"] = [json.dumps(own, ensure_ascii=False) for own in answers["set"]]
    if explain and lines is not None:
        outputs.write(lines, explain)
        terminal.note(f"Wrote {len(lines):,} votes to {explain}.")
    if out:
        outputs.write(answers, out)
        terminal.note(f"Wrote {len(answers):,} predictions to {out}.")
    else:
        terminal.show(to_csv(answers).rstrip("\n"))


@click.command()
@_data
@flags(Reading, without=_OF_SECOND_SET)
def inspect(data: str, **options: Any) -> None:
    """Show how a file would be read, without running anything."""
    from everyk import data as datasets

    terminal.show(datasets.inspect(data, Reading.parse(options)))


@click.command()
@click.argument("store")
def verify(store: str) -> None:
    """Read all of a store, or of a folder of stores. Exits with 1 if anything is missing, damaged or misplaced."""
    from everyk.store import contents, reading

    faults = {place: reading.verify(place.url) for place in reading.find_stores(store)}
    terminal.show("\n".join(f"{place}: {fault}" for place, found in faults.items() for fault in found or ["sound"]))
    if any(faults.values()):
        terminal.note(contents.REMEDY)
        raise SystemExit(1)


def _needs(projection: "xr.Dataset") -> str:
    from dask.utils import format_bytes

    need = {name: value.item() for name, value in projection.items()}
    return (
        f"{projection.study} of {projection.dataset} would need:\n"
        f"  search      {projection.search}\n"
        f"  tasks       {need['tasks']:,}, in blocks of {need['block']:,} examples, on {need['threads']:,} threads\n"
        f"  memory      {format_bytes(need['process_memory'])} of arrays in each process\n"
        f"  disk        {format_bytes(need['result_bytes'])} for the result before compression (memory, without "
        f"--out), and {format_bytes(need['scratch_bytes'])} while it runs\n"
        f"  arithmetic  about {need['operations']:.2g} floating-point operations, {need['longest_task']:.2g} in the "
        "longest task"
    )


COMMANDS = [*map(_command, all_studies()), run, predict, inspect, verify]
