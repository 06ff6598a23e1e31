"""The commands that work from stores alone."""

from pathlib import Path
from typing import Any

import click

from everyk.cli import outputs, terminal
from everyk.cli.flags import flags, local_path
from everyk.errors import EverykError, suggest
from everyk.options.base import listed
from everyk.options.studies import Scored
from everyk.options.tables import TABLES, Auditing, Keeping, Nearness, Printing

_NAMES = "\b\nNAME is one of:\n" + "\n".join(f"  {name:16}{meaning}" for name, meaning in TABLES.items())


@click.command(epilog=_NAMES)
@click.argument("store", metavar="STORE|FOLDER")
@click.argument("name")
@flags(Printing, Scored, Nearness)
def table(store: str, name: str, **options: Any) -> None:
    """Print a table of a store, or of all stores in a folder. The score is the store's own, unless one is given."""
    printing, _ = Printing.parse(options), Scored.parse(options)
    if name not in TABLES:
        raise EverykError(f"There is no table {name!r}. {suggest(name, TABLES)}")
    from everyk.scoring.runs import as_runs
    from everyk.store.reading import open_stores
    from everyk.tables import registry

    chosen = registry.TABLES[name]
    frame = chosen.make(as_runs(open_stores(store), printing.k, options["score"], options["positive"], options["near"]))
    for note in frame.attrs.get("notes", ()) if printing.format == "csv" else ():
        terminal.note(f"{note['dataset']}: {' '.join([note['headline'], note['meaning'], *note['lacks']])}")
    terminal.show(chosen.text(frame, printing.format).removesuffix("\n"))


@click.command()
@click.argument("store")
@click.option("--out", metavar="FILE", type=local_path, help="Write every example to this CSV file.")
@flags(Auditing)
def audit(store: str, out: Path | None, **options: Any) -> None:
    """Rank a sweep's examples by how suspect their labels or targets are."""
    auditing = Auditing.parse(options)
    from everyk.render.formats import render_sheets
    from everyk.store.reading import open_stores
    from everyk.studies.clean.layouts_suspects import whole_audit
    from everyk.studies.clean.suspects import audited, sweep_of

    run = sweep_of(open_stores(store), "An audit")
    if out:
        outputs.require_free(out, "audit")
    text = render_sheets(whole_audit(run, auditing.rule, auditing.top))
    if out:
        outputs.write(audited(run, auditing.rule), out)
        terminal.note(f"Wrote the audit of all {run.examples:,} examples to {out}.")
    terminal.show(text)


@click.command()
@click.argument("store")
@click.option("--out", metavar="FILE", type=local_path, help="Write the rows to this CSV file, not to standard output.")
@flags(Keeping)
def keep(store: str, out: Path | None, **options: Any) -> None:
    """List the training rows that are left when those of lowest value are removed. STORE is of `everyk value`."""
    remove = Keeping.parse(options).remove
    from everyk.render.formats import to_csv
    from everyk.render.sheets import records
    from everyk.store.reading import open_stores
    from everyk.studies.value import tables as valuations
    from everyk.studies.value.layouts import headline
    from everyk.studies.value.tables import valuation_of

    run = valuation_of(open_stores(store))
    if out:
        outputs.require_free(out, "list of rows to keep")
    kept = valuations.keep(run, remove=remove)
    if out:
        outputs.write(kept, out)
    else:
        terminal.show(to_csv(kept).rstrip("\n"))
    verdict = f"{headline(records(valuations.removal(run)))}. " if run.has("credit") else ""
    terminal.note(f"{verdict}Kept {len(kept):,} of {run.result.sizes['train_row']:,} rows{f' in {out}' * bool(out)}.")


@click.command()
@click.argument("stores", nargs=-1, required=True, metavar="STORE|FOLDER...")
@click.option(
    "--names",
    metavar="NAMES",
    help="A name for each STORE or FOLDER, between commas. By default the runs are named by what tells them apart.",
)
@flags(Printing, Scored)
def compare(stores: tuple[str, ...], names: str | None, **options: Any) -> None:
    """Rank runs on the same examples by paired differences, and over several data sets by mean rank."""
    printing, _ = Printing.parse(options), Scored.parse(options)
    called = [] if names is None else listed(names)
    if names is not None and not len(called) == len(set(called)) == len(stores):
        raise EverykError(f"--names needs {len(stores)} different names, one for each store or folder, not {names!r}.")
    from everyk.store.reading import open_stores
    from everyk.tables.registry import COMPARISON

    opened = [open_stores(store) for store in stores]
    found = dict(zip(called, opened, strict=True)) if called else [result for own in opened for result in own]
    frame = COMPARISON.make(found, k=printing.k, score=options["score"], positive=options["positive"])
    terminal.show(COMPARISON.text(frame, printing.format).removesuffix("\n"))


COMMANDS = [table, audit, keep, compare]
