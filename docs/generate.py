"""Fills the manual's reference tables from the code's own declarations: python docs/generate.py"""

import re
from collections.abc import Iterable
from pathlib import Path

from everyk import schema
from everyk.cli.flags import described
from everyk.options import choices, reading, running, studies

MARKED = re.compile(r"(<!-- generated: (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def options(name: str) -> Iterable[tuple[str, ...]]:
    """A group's options, less those that it shares with `StudyOptions`, `Voting` and `Scored`."""
    group = next(getattr(module, name) for module in (studies, reading, running) if hasattr(module, name))
    yield "option", "meaning"
    yield from (
        (f"`{option}`", described(group.model_fields[option]))
        for option in group.__annotations__
        if option in group.model_fields
    )


def values(name: str) -> Iterable[tuple[str, ...]]:
    yield "value", "weight of a neighbour at distance d" if name == "RULES" else "meaning"
    yield from ((f"`{value}`", meaning) for value, meaning in getattr(choices, name).items())


def variables(kind: str) -> Iterable[tuple[str, ...]]:
    sweep, *others = schema.VARIABLES.values()
    shared = {name: each for name, each in sweep.items() if all(other.get(name) == each for other in others)}
    own = (
        shared if kind == "all" else {name: each for name, each in schema.VARIABLES[kind].items() if name not in shared}
    )
    yield "variable", "dimensions", "meaning"
    yield from (
        (f"`{name}`", "coordinate" if each.dims == (name,) else ", ".join(each.dims), each.meaning)
        for name, each in own.items()
    )


def attributes(_: str) -> Iterable[tuple[str, ...]]:
    yield "attribute", "meaning"
    yield from ((f"`{name}`", meaning) for name, meaning in schema.ATTRIBUTES.items())


def filled(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        head, *rows = {each.__name__: each for each in (options, values, variables, attributes)}[match[2]](match[3])
        return match[1] + "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows)) + match[4]

    return MARKED.sub(table, page)


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        if (page := filled(path.read_text("utf-8"))) != path.read_text("utf-8"):
            path.write_text(page, "utf-8")
