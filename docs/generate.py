"""Writes all that follows from the code's own declarations: python docs/generate.py

In the manual, it fills the space between `<!-- generated: KIND NAME -->` and `<!-- end -->`. KIND names one of the
functions in `TABLES` or `SECTIONS`, which is given NAME. It also writes the stub that editors and type checkers read.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

import click

import everyk
from everyk import cli, schema
from everyk.cli.flags import help_text
from everyk.options import Options, choices, option_fields
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import Classifying, Scored, StudyOptions, Voting
from everyk.registry import KINDS, all_studies, study_named
from everyk.studies.predict import Assurance, Prediction
from everyk.tables.registry import all_tables

DOCS = Path(__file__).resolve().parent
STUB = DOCS.parent / "engine" / "everyk" / "__init__.pyi"
MARKED = re.compile(r"(<!-- generated: (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
LINKED_GROUPS = {
    "[predicting](options.md#predict)": Assurance,
    "[scores](options.md#scores-sweep-tune-bag-predict)": Scored,
    "[reading](options.md#reading)": Reading,
    "[running](options.md#running)": Running,
}
"""The groups of options of the commands that are no studies, by the link to each."""
GROUPS = [
    StudyOptions,
    Classifying,
    Voting,
    *(study.options for study in all_studies()),
    Prediction,
    *LINKED_GROUPS.values(),
]
"""The groups on the page of options."""

Rows = Iterable[tuple[str, ...]]
"""A table's heading, and then its rows."""


# The manual's tables


def options(name: str) -> Rows:
    """List the options of the group `name`, less those that it inherits."""
    group = next(each for each in GROUPS if each.__name__ == name)
    yield "option", "meaning"
    for option, field in option_fields(group).items():
        if option in inspect.get_annotations(group):
            yield f"`{option}`", help_text(field)


def values(name: str) -> Rows:
    """List the table `name` of `everyk.options.choices`."""
    yield "value", "weight of the i-th neighbour, at distance d" if name == "RULES" else "meaning"
    yield from ((f"`{value}`", meaning) for value, meaning in getattr(choices, name).items())


def variables(kind: str) -> Rows:
    """List the variables of `all` studies, those that the studies of `classes` add, or the others of one study."""
    shared = _common_variables(KINDS)
    labelled = _common_variables(study.kind for study in all_studies() if study.target != "none")
    listed = {"all": shared, "classes": labelled}.get(kind) or study_named(kind).variables
    earlier = {"all": {}, "classes": shared}.get(kind, labelled)
    added = {name: each for name, each in listed.items() if name not in earlier}
    yield "variable", "dimensions", "meaning"
    yield from (
        (f"`{name}`", "coordinate" if each.dims == (name,) else ", ".join(each.dims), each.meaning)
        for name, each in added.items()
    )


def _common_variables(kinds: Iterable[str]) -> dict[str, schema.Variable]:
    first, *others = (study_named(kind).variables for kind in kinds)
    return {name: each for name, each in first.items() if all(other.get(name) == each for other in others)}


def attributes(_: str) -> Rows:
    yield "attribute", "meaning"
    yield from ((f"`{name}`", meaning) for name, meaning in schema.ATTRIBUTES.items())


def studies(_: str) -> Rows:
    yield "study", "what it does", "in Python"
    for study in all_studies():
        second = f" [--{study.second_input} FILE]" if study.second_input else ""
        yield f"`everyk {study.kind} DATA{second}`", study.help.partition("\n")[0], f"`everyk.{study.name}`"


def flags(name: str) -> Rows:
    """List the flags of a command, or of all `studies`, that the page of options lacks."""
    commands = [cli.everyk.commands[each] for each in (KINDS if name == "studies" else [name])]
    missing = {flag.opts[0]: flag for command in commands for flag in _flags(command) if not _is_among(flag, GROUPS)}
    yield "flag", "meaning"
    yield from ((f"`{word} {flag.metavar or word[2:].upper()}`", flag.help or "") for word, flag in missing.items())


def _flags(command: click.Command) -> list[click.Option]:
    return [each for each in command.params if isinstance(each, click.Option)]


def _is_among(flag: click.Option, groups: Iterable[type[Options]]) -> bool:
    fields = (group.model_fields.get(flag.name or "") for group in groups)
    return any(field and help_text(field) == flag.help for field in fields)


def functions(_: str) -> Rows:
    yield "`everyk.`", "what it does", "returns"
    for name in everyk.__all__:
        if inspect.isfunction(each := getattr(everyk, name)) and name not in everyk.tables.__all__:
            yield _call(each), _summary(each), _returns(each)


def estimators(_: str) -> Rows:
    yield "`everyk.`", "what it is", "parameters"
    for name in everyk.__all__:
        if hasattr(each := getattr(everyk, name), "fit"):
            yield f"`{name}`", _summary(each), ", ".join(f"`{word}`" for word in inspect.signature(each).parameters)


def tables(_: str) -> Rows:
    yield "`everyk.tables.`", "for `everyk table`", "what it is", "holds"
    printable = all_tables()
    for name in everyk.tables.__all__:
        function, word = getattr(everyk.tables, name), name.replace("_", "-")
        yield _call(function), f"`{word}`" if word in printable else "", _summary(function), _returns(function)


def figures(_: str) -> Rows:
    yield "`everyk.report.`", "gives"
    yield from ((_call(each := getattr(everyk.report, name)), _summary(each)) for name in everyk.report.__all__)


def _call(function: Callable[..., object]) -> str:
    """Write a call of `function` as it was defined, so with `**options`, and with `=` after what may be left out."""
    words = []
    for name, each in inspect.signature(inspect.unwrap(function)).parameters.items():
        star = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(star + name + "=" * (each.default is not each.empty))
    return f"`{function.__name__}({', '.join(words)})`"


def _summary(public: object) -> str:
    return (inspect.getdoc(public) or "").partition("\n")[0]


def _returns(function: object) -> str:
    """Return the section Returns of a docstring, as one line of Markdown."""
    section = (inspect.getdoc(function) or "").partition("Returns\n-------\n")[2].partition("\n\n")[0]
    text = re.sub(r"^\S.*", r"*\g<0>*:", section.removeprefix("DataFrame\n"), flags=re.MULTILINE)
    return re.sub(r"`docs/reference/(\S+)`", r"[\1](\1)", " ".join(text.split()))


def markdown(rows: Rows) -> str:
    head, *body = rows
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, ["---"] * len(head), *body))
    return "".join(f"| {line} |\n" for line in lines) if body else ""


def each_study(topic: str) -> str:
    """Write a section for each study, with the table of its `options` or of its `variables`."""
    sections = []
    for study in all_studies():
        rows = options(study.options.__name__) if topic == "options" else variables(study.kind)
        sections.append(f"### `{study.kind}`\n\n{markdown(rows)}")
    return "\n".join(sections)


def commands(_: str) -> str:
    """Write a section for each command that is no study."""
    parts = []
    for name, command in cli.everyk.commands.items():
        if name not in KINDS:
            usage = " ".join(["everyk", name, *command.collect_usage_pieces(click.Context(command))[1:]])
            links = [
                link
                for link, group in LINKED_GROUPS.items()
                if any(_is_among(flag, [group]) for flag in _flags(command))
            ]
            also = f" It takes the options for {', '.join(links)}." if links else ""
            parts += [f"### `everyk {name}`\n", f"`{usage}`: {' '.join((command.help or '').split())}{also}\n"]
            parts.append(markdown(flags(name)))
    return "\n".join(filter(None, parts))


TABLES = {
    each.__name__: each
    for each in (options, values, variables, attributes, studies, flags, functions, estimators, tables, figures)
}
SECTIONS = {each.__name__: each for each in (each_study, commands)}


def filled(page: str) -> str:
    """Return a page of the manual with each of its marked parts written afresh."""

    def text(match: re.Match[str]) -> str:
        start, kind, name, end = match.groups()
        return start + (SECTIONS[kind](name) if kind in SECTIONS else markdown(TABLES[kind](name))) + end

    return MARKED.sub(text, page)


# The stub

STUB_HEAD = """# Generated by docs/generate.py from the options and the registry. Do not edit.
# ruff: noqa
# fmt: off
"""


def stub() -> str:
    """Return the text of `__init__.pyi`: every public name, and in full each function whose keywords are derived."""
    imports = {
        "from collections.abc import Callable, Iterable, Mapping",
        "from os import PathLike",
        "from typing import Any",
    }
    definitions = []
    for name in everyk.__all__:
        public = getattr(everyk, name)
        if inspect.ismodule(public):
            imports.add(f"from everyk import {name} as {name}")
        elif hasattr(public, "__signature__"):
            imports |= _annotation_imports(public)
            definitions.append(_definition(public))
        else:
            imports.add(f"from {everyk._MODULES.get(name, public.__module__)} import {name} as {name}")
    names = _wrapped("__all__ = [", [f'"{name}"' for name in everyk.__all__], "]")
    docstring = f'"""{_summary(everyk)}"""'
    return (
        "\n\n".join([STUB_HEAD + docstring, "\n".join(sorted(imports)), f"__version__: str\n{names}", *definitions])
        + "\n"
    )


def _definition(function: Callable[..., object]) -> str:
    """Write a function's signature, with the opening of its docstring. Its own annotations are copied as written."""
    source, signature = _syntax(function), inspect.signature(function)
    written = {each.arg: _unquoted(each.annotation) for each in (*source.args.args, *source.args.kwonlyargs)}
    words = []
    for name, each in signature.parameters.items():
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        derived = re.sub(r"\b(typing|collections\.abc|os)\.", "", inspect.formatannotation(each.annotation))
        default = "" if each.default is each.empty else f" = {each.default!r}"
        words.append(f"{name}: {written.get(name, derived)}{default}")
    opening = (inspect.getdoc(function) or "").partition("\n\nParameters\n")[0]
    docstring = textwrap.indent(f'"""{opening}"""', "    ")
    return f"{_wrapped(f'def {source.name}(', words, f') -> {_unquoted(source.returns)}:')}\n{docstring}"


def _annotation_imports(function: Callable[..., object]) -> set[str]:
    """Return the statements by which a function's module imports the names in the function's annotations."""
    source = _syntax(function)
    annotations = [source.returns, *(each.annotation for each in (*source.args.args, *source.args.kwonlyargs))]
    used = {name for annotation in annotations for name in re.findall(r"\w+", _unquoted(annotation))} - {"Any"}
    statements = set()
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(function)))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            statements |= {
                f"{origin}import {ast.unparse(each)}" for each in node.names if (each.asname or each.name) in used
            }
    return statements


def _syntax(function: Callable[..., object]) -> ast.FunctionDef:
    return ast.parse(inspect.getsource(function)).body[0]


def _unquoted(annotation: ast.expr) -> str:
    return ast.unparse(annotation).replace("'", "")


def _wrapped(opening: str, words: list[str], closing: str) -> str:
    """List `words` between two brackets, as many on a line as fit."""
    lines = [""]
    for word in words:
        if lines[-1] and len(lines[-1]) + len(word) > 114:
            lines.append("")
        lines[-1] += f" {word},"
    return "\n".join([opening, *(f"   {line}" for line in lines), closing])


if __name__ == "__main__":
    STUB.write_text(stub(), "utf-8")
    for path in DOCS.rglob("*.md"):
        page = path.read_text("utf-8")
        if (fresh := filled(page)) != page:
            path.write_text(fresh, "utf-8")
