"""The command that writes the report."""

import warnings
from pathlib import Path
from typing import Any

import click

from everyk.cli import terminal
from everyk.cli.flags import flags, local_path
from everyk.errors import EverykError
from everyk.options.studies import Scored
from everyk.options.tables import Nearness
from everyk.store.drafts import output_file


@click.command()
@click.argument("store", metavar="STORE|FOLDER")
@click.option(
    "--out",
    metavar="FILE.html",
    type=local_path,
    help="Where the page goes. By default NAME.html beside the store NAME.zarr, or report.html in the folder.",
)
@click.option("--title", metavar="TITLE", help="The page's heading. By default it names the data.")
@click.option("--figures", metavar="FOLDER", type=local_path, help="Also save each figure here.")
@click.option("--format", type=click.Choice(["svg", "png"]), help="The format of those figures. By default `svg`.")
@flags(Scored, Nearness)
def report(
    store: str, out: Path | None, title: str | None, figures: Path | None, format: str | None, **options: Any
) -> None:
    """Write one HTML page that opens offline, on a store or on all stores in a folder.

    It replaces an earlier report, and no other file.
    """
    if format and not figures:
        raise EverykError("--format is that of the saved figures. Add --figures FOLDER.")
    from everyk.report import files, render
    from everyk.scoring.runs import as_runs
    from everyk.store.reading import open_stores

    runs = as_runs(open_stores(store), None, options["score"], options["positive"], options["near"])
    out = out or _beside(store)
    files.require_free(out, "--out")
    if figures:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            terminal.note(f"Wrote {files.save_figures(runs, figures, format or 'svg')} figures to {figures}.")
        if any("Glyph" in str(warning.message) for warning in caught):
            terminal.note("Warning: no font here has the characters of some names. Use --format svg, which keeps them.")
    page = render(runs, title)
    out.parent.mkdir(parents=True, exist_ok=True)
    with output_file(out) as file:
        file.write(page.encode())
    terminal.note(f"Wrote {out}.")


def _beside(store: str) -> Path:
    path = Path(store).expanduser()
    if not path.is_dir():  # A URL.
        return Path("report.html")
    if not (path / "zarr.json").exists():
        return path / "report.html"
    path = path if path.name not in ("", "..") else path.resolve()
    return path.with_name(f"{path.name.removesuffix('.zarr')}.html")


COMMANDS = [report]
