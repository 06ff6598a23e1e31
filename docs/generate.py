"""Fills the manual's reference tables from the code's own declarations: python docs/generate.py"""

import re
from collections.abc import Iterable
from pathlib import Path

from everyk import schema
from everyk.cli.flags import described
from everyk.options import choices, reading, running, studies

MARKED = re.compile(r"(<!-- generated: (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def options(name: str) -> Iterable[tuple[str, ...]]:
    """A group's options, less those that it inherits."""
    group = next(getattr(module, name) for module in (studies, reading, running) if hasattr(module, name))
    yield "option", "meaning"
    yield from (
        (f"`{option}`", described(group.model_fields[option]))
        for option in group.__annotations__
        if option in group.model_fields
    )


def values(name: str) -> Iterable[tuple[str, ...]]:
    yield "value", "weight of the i-th neighbour, at distance d" if name == "RULES" else "meaning"
    yield from ((f"`{value}`", meaning) for value, meaning in getattr(choices, name).items())


def variables(kind: str) -> Iterable[tuple[str, ...]]:
    """Those of `all` studies; those that the studies of `classes` add; or the remaining ones of one study."""
    shared = _common(studies.STUDIES)
    labelled = _common(name for name, study in studies.STUDIES.items() if study.entry.target != "none")
    listed = {"all": shared, "classes": labelled}.get(kind) or schema.VARIABLES[kind]
    before = {"all": {}, "classes": shared}.get(kind, labelled)
    own = {name: each for name, each in listed.items() if name not in before}
    yield "variable", "dimensions", "meaning"
    yield from (
        (f"`{name}`", "coordinate" if each.dims == (name,) else ", ".join(each.dims), each.meaning)
        for name, each in own.items()
    )


def _common(kinds: Iterable[str]) -> dict[str, schema.Variable]:
    first, *others = (schema.VARIABLES[kind] for kind in kinds)
    return {name: each for name, each in first.items() if all(other.get(name) == each for other in others)}


def attributes(_: str) -> Iterable[tuple[str, ...]]:
    yield "attribute", "meaning"
    yield from ((f"`{name}`", meaning) for name, meaning in schema.ATTRIBUTES.items())


def commands(_: str) -> Iterable[tuple[str, ...]]:
    yield "study", "what it does", "in Python"
    for kind, study in studies.STUDIES.items():
        entry = study.entry
        second = f" [--{entry.second_input} FILE]" if entry.second_input else ""
        yield f"`everyk {kind} DATA{second}`", entry.help.partition("\n")[0], f"`everyk.{entry.module}`"


TABLES = {each.__name__: each for each in (options, values, variables, attributes, commands)}


def table(of: str, name: str) -> str:
    head, *rows = TABLES[of](name)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def each_study(of: str) -> str:
    """A section for each study, with the table of its `options` or `variables`."""
    return "\n".join(
        f"### `{kind}`\n\n{table(of, study.__name__ if of == 'options' else kind)}"
        for kind, study in studies.STUDIES.items()
    )


def filled(page: str) -> str:
    def text(match: re.Match[str]) -> str:
        return match[1] + (each_study(match[3]) if match[2] == "studies" else table(match[2], match[3])) + match[4]

    return MARKED.sub(text, page)


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        if (page := filled(path.read_text("utf-8"))) != path.read_text("utf-8"):
            path.write_text(page, "utf-8")
