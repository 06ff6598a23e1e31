"""Fills the manual's reference tables from the code's own declarations: python docs/generate.py"""

import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import click

import everyk
from everyk import cli, schema
from everyk.cli.flags import described
from everyk.options import choices, reading, running, studies
from everyk.options.tables import TABLES as PRINTED
from everyk.registry import KINDS, all_studies, study_named
from everyk.studies.predict import Assurance, Prediction

MARKED = re.compile(r"(<!-- generated: (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
GROUPS = {
    "[predicting](options.md#predict)": Assurance,
    "[scores](options.md#scores-sweep-tune-bag-predict)": studies.Scored,
    "[reading](options.md#reading)": reading.Reading,
    "[running](options.md#running)": running.Running,
}
"""The options of the commands that are no studies, by the link to them."""
LISTED = [*(study.options for study in all_studies()), Prediction, *GROUPS.values()]
"""The groups on the page of options."""

Rows = Iterable[tuple[str, ...]]


def options(name: str) -> Rows:
    """A group's options, less those that it inherits."""
    group = next((each for each in LISTED if each.__name__ == name), None) or getattr(studies, name)
    yield "option", "meaning"
    yield from (
        (f"`{option}`", described(group.model_fields[option]))
        for option in group.__annotations__
        if option in group.model_fields
    )


def values(name: str) -> Rows:
    yield "value", "weight of the i-th neighbour, at distance d" if name == "RULES" else "meaning"
    yield from ((f"`{value}`", meaning) for value, meaning in getattr(choices, name).items())


def variables(kind: str) -> Rows:
    """Those of `all` studies; those that the studies of `classes` add; or the remaining ones of one study."""
    shared = _common(KINDS)
    labelled = _common(study.kind for study in all_studies() if study.target != "none")
    listed = {"all": shared, "classes": labelled}.get(kind) or study_named(kind).variables
    before = {"all": {}, "classes": shared}.get(kind, labelled)
    own = {name: each for name, each in listed.items() if name not in before}
    yield "variable", "dimensions", "meaning"
    yield from (
        (f"`{name}`", "coordinate" if each.dims == (name,) else ", ".join(each.dims), each.meaning)
        for name, each in own.items()
    )


def _common(kinds: Iterable[str]) -> dict[str, schema.Variable]:
    first, *others = (study_named(kind).variables for kind in kinds)
    return {name: each for name, each in first.items() if all(other.get(name) == each for other in others)}


def attributes(_: str) -> Rows:
    yield "attribute", "meaning"
    yield from ((f"`{name}`", meaning) for name, meaning in schema.ATTRIBUTES.items())


def study_commands(_: str) -> Rows:
    yield "study", "what it does", "in Python"
    for entry in all_studies():
        kind = entry.kind
        second = f" [--{entry.second_input} FILE]" if entry.second_input else ""
        yield f"`everyk {kind} DATA{second}`", entry.help.partition("\n")[0], f"`everyk.{entry.name}`"


def flags(name: str) -> Rows:
    """Those of a command, or of all `studies`, that the page of options lacks."""
    commands = [cli.everyk.commands[each] for each in (KINDS if name == "studies" else [name])]
    own = {flag.opts[0]: flag for command in commands for flag in _flags(command) if not _is_among(flag, LISTED)}
    yield "flag", "meaning"
    yield from ((f"`{word} {flag.metavar or word[2:].upper()}`", flag.help or "") for word, flag in own.items())


def _flags(command: click.Command) -> list[click.Option]:
    return [each for each in command.params if isinstance(each, click.Option)]


def _is_among(flag: click.Option, groups: Iterable[type[studies.Options]]) -> bool:
    fields = (group.model_fields.get(flag.name or "") for group in groups)
    return any(field and described(field) == flag.help for field in fields)


def functions(_: str) -> Rows:
    yield "`everyk.`", "what it does", "returns"
    for name in everyk.__all__:
        if inspect.isfunction(each := getattr(everyk, name)) and name not in everyk.tables.__all__:
            yield _call(each), _summary(each), _returns(each)


def estimators(_: str) -> Rows:
    yield "`everyk.`", "what it is", "parameters"
    for name in everyk.__all__:
        if hasattr(each := getattr(everyk, name), "fit"):
            yield f"`{name}`", _summary(each), ", ".join(f"`{own}`" for own in inspect.signature(each).parameters)


def tables(_: str) -> Rows:
    yield "`everyk.tables.`", "for `everyk table`", "what it is", "holds"
    for name in everyk.tables.__all__:
        each, printed = getattr(everyk.tables, name), name.replace("_", "-")
        yield _call(each), f"`{printed}`" * (printed in PRINTED), _summary(each), _returns(each)


def figures(_: str) -> Rows:
    yield "`everyk.report.`", "gives"
    yield from ((_call(each := getattr(everyk.report, name)), _summary(each)) for name in everyk.report.__all__)


def _call(function: Callable[..., object]) -> str:
    """Its signature, with `=` after what may be left out, and the declared options as one word."""
    shared = {name for group in LISTED for name in group.model_fields}
    has_options, words = "Other Parameters" in (function.__doc__ or ""), []
    for name, each in inspect.signature(function).parameters.items():
        if not (has_options and name in shared):
            star = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
            words.append(star + name + "=" * (each.default is not each.empty))
    return f"`{function.__name__}({', '.join(words + ['**options'] * has_options)})`"


def _summary(public: object) -> str:
    return (inspect.getdoc(public) or "").partition("\n")[0]


def _returns(function: object) -> str:
    """The section Returns of its docstring, on one line."""
    section = (inspect.getdoc(function) or "").partition("Returns\n-------\n")[2].partition("\n\n")[0]
    text = re.sub(r"^\S.*", r"*\g<0>*:", section.removeprefix("DataFrame\n"), flags=re.MULTILINE)
    return re.sub(r"`docs/reference/(\S+)`", r"[\1](\1)", " ".join(text.split()))


def table(rows: Rows) -> str:
    head, *body = rows
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, ["---"] * len(head), *body))
    return "".join(f"| {line} |\n" for line in lines) if body else ""


def each_study(of: str) -> str:
    """A section for each study, with the table of its `options` or `variables`."""
    return "\n".join(
        f"### `{kind}`\n\n{table(options(study.__name__) if of == 'options' else variables(kind))}"
        for kind, study in ((each.kind, each.options) for each in all_studies())
    )


def commands(_: str) -> str:
    """A section for each command that is no study."""
    parts = []
    for name, command in cli.everyk.commands.items():
        if name not in KINDS:
            usage = " ".join(["everyk", name, *command.collect_usage_pieces(click.Context(command))[1:]])
            shared = [link for link, own in GROUPS.items() if any(_is_among(flag, [own]) for flag in _flags(command))]
            also = f" It takes the options for {', '.join(shared)}." * bool(shared)
            parts += [f"### `everyk {name}`\n", f"`{usage}`: {' '.join((command.help or '').split())}{also}\n"]
            parts.append(table(flags(name)))
    return "\n".join(filter(None, parts))


TABLES = {each.__name__: each for each in (options, values, variables, attributes, flags)}
TABLES |= {each.__name__: each for each in (functions, estimators, tables, figures)} | {"studies": study_commands}
SECTIONS = {each.__name__: each for each in (each_study, commands)}


def filled(page: str) -> str:
    def text(match: re.Match[str]) -> str:
        start, kind, name, end = match.groups()
        return start + (SECTIONS[kind](name) if kind in SECTIONS else table(TABLES[kind](name))) + end

    return MARKED.sub(text, page)


if __name__ == "__main__":
    for path in Path(__file__).parent.rglob("*.md"):
        if (page := filled(path.read_text("utf-8"))) != path.read_text("utf-8"):
            path.write_text(page, "utf-8")
