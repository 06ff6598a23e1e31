"""Command-line flags, made from the declared options. Values stay text here, and the options' own groups parse them."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic.fields import FieldInfo

from everyk.errors import EverykError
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


def flag(*names: str, **attributes: Any) -> Callable[[F], F]:
    """Do as `click.option`, but refuse a flag that is repeated with another value, where Click would take the last."""
    return click.option(*names, multiple=True, callback=_single_value, **attributes)


def _flag(name: str, field: FieldInfo) -> Callable[[F], F]:
    spelling, text = "--" + name.replace("_", "-"), help_text(field)
    if field.annotation is bool:
        return flag(f"{spelling}/--no-{spelling[2:]}" if field.default else spelling, name, is_flag=True, help=text)
    return flag(spelling, name, metavar=name.rpartition("_")[2].upper(), help=text)


def _single_value(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Return the value of a flag that may have been given several times, or None. Lists of columns or values add up."""
    if values and parameter.name in LIST_OPTIONS:
        return ",".join(values)
    if len({*values}) > 1:
        raise EverykError(
            f"{parameter.opts[0]} is given {len(values)} times, with different values. Give it once; "
            "if it takes several values, put commas between them."
        )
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
