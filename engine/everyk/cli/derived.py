"""The commands that work from stores alone."""

from typing import Any

import click

from everyk.cli import terminal
from everyk.cli.flags import flags
from everyk.errors import EverykError, suggest
from everyk.options.studies import Scored
from everyk.options.tables import TABLES, Printing

_NAMES = "\b\nNAME is one of:\n" + "\n".join(f"  {name:16}{meaning}" for name, meaning in TABLES.items())


@click.command(epilog=_NAMES)
@click.argument("store", metavar="STORE|FOLDER")
@click.argument("name")
@flags(Printing, Scored)
def table(store: str, name: str, **options: Any) -> None:
    """Print a table of a store, or of all stores in a folder. The score is the store's own, unless one is given."""
    printing, _ = Printing.parse(options), Scored.parse(options)
    if name not in TABLES:
        raise EverykError(f"There is no table {name!r}. {suggest(name, TABLES)}")
    from everyk.store.reading import open_stores
    from everyk.tables import registry
    from everyk.tables.runs import runs_of

    chosen = registry.TABLES[name]
    frame = chosen.make(runs_of(open_stores(store), printing.k, options["score"], options["positive"]))
    terminal.show(chosen.text(frame, printing.format).removesuffix("\n"))


COMMANDS = [table]
