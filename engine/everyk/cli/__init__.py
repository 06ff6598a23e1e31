"""The `everyk` program. This file starts a command, and turns each failure into one message and an exit code.

`commands.py` has the commands, `flags.py` makes their flags from the options, and `output.py` prints and writes.
"""

import io
import os
import sys

import click

from everyk.cli import output
from everyk.cli.commands import COMMANDS
from everyk.errors import EverykError, as_flags, without_secrets


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="everyk")
def everyk() -> None:
    """Nearest-neighbour studies: every k and every rule from one exact search.

    DATA is a file, uci:NAME, synthetic:NAME or example:penguins. Results go to standard output, notes to standard
    error.
    """


@as_flags()
def main(arguments: list[str] | None = None) -> None:
    """Run a command. A mistake of the user's, or a failure of the surroundings, ends in one message and exit code 2."""
    try:
        with output.printing_notes():
            sys.exit(everyk.main(arguments, "everyk", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        click.echo(without_secrets(usage.getvalue()), nl=False, err=True)
        sys.exit(2)
    except EverykError as error:
        _complain(str(error))
    except MemoryError:
        _complain("Out of memory. Give --out, and a lower --memory.")
    except UnicodeEncodeError as error:
        _complain(
            f"{error.object[:200]!r} cannot be written in {error.encoding}. If that is your locale's, set PYTHONUTF8=1."
        )
    except OSError as error:
        _complain(f"{error}. Mend that and repeat the command; a run with a store carries on where it stopped.")
    except (click.Abort, KeyboardInterrupt) as error:
        if isinstance(error.__cause__, EOFError):  # Click takes it for Ctrl-D at a prompt, and no command has one.
            _complain(f"A file or a connection ended too soon ({error.__cause__}). Check that it is whole.")
        else:
            _complain("Interrupted. A run with a store carries on when you repeat the command.")
            os._exit(130)  # A kernel cannot be interrupted, and Python would wait for its thread.
    sys.exit(2)


def _complain(text: str) -> None:
    output.note(f"everyk: {text}")
