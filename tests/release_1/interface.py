"""What a program can name: the public functions and their arguments, the commands and their flags, the options."""

import inspect

import everyk
from everyk.cli import everyk as cli
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.registry import all_studies
from everyk.studies.predict import Prediction


def interface():
    """One line for each promise, so that a later release's lines include an earlier one's."""
    for module in (everyk, everyk.tables, everyk.report):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            if callable(public := getattr(module, name)) and name != "EverykError":
                yield from (f"{module.__name__}.{name}({line})" for line in _arguments(public))
    for name, command in cli.commands.items():
        yield from (f"everyk {name} {word}" for flag in command.params for word in (*flag.opts, *flag.secondary_opts))
    for group in (*(study.options for study in all_studies()), Prediction, Reading, Running):
        defaults = group.parse({}).model_dump(mode="json")
        yield from (f"{getattr(group, 'kind', group.__name__)}: {name}={value!r}" for name, value in defaults.items())


def _arguments(function):
    for at, argument in enumerate(inspect.signature(function).parameters.values()):
        default = "" if argument.default is argument.empty else f"={argument.default!r}"
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            yield f"{at}: {argument.name}{default}"
        if argument.kind is not argument.VAR_KEYWORD:
            yield f"{argument.name}{default}"
