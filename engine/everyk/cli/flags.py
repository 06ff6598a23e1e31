"""Command-line flags from the declared options. Values stay text here; the options' own models check them."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic.fields import FieldInfo

from everyk.cli import terminal
from everyk.options.base import Options
from everyk.options.reading import LISTS

F = TypeVar("F", bound=Callable[..., Any])


def flags(*groups: type[Options], without: Collection[str] = ()) -> Callable[[F], F]:
    """Give a command a flag for each option of `groups`. One that is not given arrives as None."""

    def add(command: F) -> F:
        for name, field in reversed(list(_fields(groups))):
            if name not in without:
                command = _flag(name, field)(command)
        return command

    return add


def _fields(groups: tuple[type[Options], ...]) -> Iterator[tuple[str, FieldInfo]]:
    for group in groups:
        own = [name for name in group.__annotations__ if name in group.model_fields]
        yield from ((name, group.model_fields[name]) for name in dict.fromkeys([*own, *group.model_fields]))


def _flag(name: str, field: FieldInfo) -> Callable[[F], F]:
    flag, text = "--" + name.replace("_", "-"), described(field)
    if field.annotation is bool:
        return click.option(
            f"{flag}/--no-{flag[2:]}" if field.default else flag, name, is_flag=True, default=None, help=text
        )
    return click.option(flag, name, metavar=name.rpartition("_")[2].upper(), help=text, multiple=True, callback=_one)


def _one(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> str | None:
    """The value of a flag that may have been given several times. Lists add up."""
    if values and flag.name in LISTS:
        return ",".join(values)
    if len({*values}) > 1:
        terminal.note(f"Warning: {flag.opts[0]} is given {len(values)} times, and only the last counts.")
    return values[-1] if values else None


def described(field: FieldInfo) -> str:
    """An option's help, with its default."""
    text, default = field.description or "", field.default
    if default is None or default is False or default == () or "default" in text:
        return text
    return f"{text} By default `{','.join(default) if isinstance(default, tuple) else str(default).lower()}`."


def local_path(text: str) -> Path:
    """The type of a flag that names a file to write."""
    if "://" in (text := text.removeprefix("file://")):
        raise click.BadParameter("only a store can be written to a URL. Give a local path.")
    return Path(text).expanduser()


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
