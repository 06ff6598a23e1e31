"""Command-line flags, made from the declared options. Values stay text here, and the options' own groups parse them."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic.fields import FieldInfo

from everyk.cli import output
from everyk.options import Options, option_fields
from everyk.options.reading import LIST_OPTIONS

F = TypeVar("F", bound=Callable[..., Any])


def flags(*groups: type[Options], without: Collection[str] = ()) -> Callable[[F], F]:
    """Give a command a flag for each option of `groups`. One that is not given arrives as None."""

    def add(command: F) -> F:
        for name, field in reversed(option_fields(*groups).items()):
            if name not in without:
                command = _flag(name, field)(command)
        return command

    return add


def _flag(name: str, field: FieldInfo) -> Callable[[F], F]:
    flag, text = "--" + name.replace("_", "-"), help_text(field)
    if field.annotation is bool:
        spelling = f"{flag}/--no-{flag[2:]}" if field.default else flag
        return click.option(spelling, name, is_flag=True, default=None, help=text)
    metavar = name.rpartition("_")[2].upper()
    return click.option(flag, name, metavar=metavar, help=text, multiple=True, callback=_single_value)


def _single_value(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Return the value of a flag that may have been given several times. Lists add up, and else the last counts."""
    if values and flag.name in LIST_OPTIONS:
        return ",".join(values)
    if len({*values}) > 1:
        output.note(f"Warning: {flag.opts[0]} is given {len(values)} times, and only the last counts.")
    return values[-1] if values else None


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Return those of a command's options whose flags were given."""
    return {name: value for name, value in options.items() if value is not None}


def help_text(field: FieldInfo) -> str:
    """Return an option's description, with its default unless the description already gives one."""
    text, default = field.description or "", field.default
    if default is None or default is False or default == () or "default" in text:
        return text
    typed = ",".join(default) if isinstance(default, tuple) else str(default).lower()
    return f"{text} By default `{typed}`."


def local_path(text: str) -> Path:
    """Parse the value of a flag that names a file to write, and refuse a URL."""
    text = text.removeprefix("file://")
    if "://" in text:
        raise click.BadParameter("only a store can be written to a URL. Give a local path.")
    return Path(text).expanduser()
