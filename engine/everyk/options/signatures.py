"""What makes a function with a keyword for each option public: its help, and its answer to a mistyped keyword."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from everyk.options.base import Options, refuse_unknown

P = ParamSpec("P")
R = TypeVar("R")


def takes_options(*groups: type[Options]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function whose keyword-only parameters include the options of `groups`, with their defaults.

    Its docstring gains their descriptions, and an unknown keyword raises an EverykError with a suggestion. An option
    that the caller leaves out reaches the function as None, so that it can tell which were given.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = inspect.signature(function).parameters
        fields = {name: field for group in groups for name, field in group.model_fields.items()}
        left_out = dict.fromkeys(name for name in parameters if name in fields)

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            refuse_unknown(kwargs, also=parameters)
            return function(*args, **(left_out | kwargs))  # type: ignore[arg-type]

        if function.__doc__:
            described = "".join(_entry(parameters[name], fields[name].description or "") for name in left_out)
            section = f"Other Parameters\n----------------\n{described}\nExamples\n"
            checked.__doc__ = inspect.cleandoc(function.__doc__).replace("Examples\n", section, 1)
        return checked

    return decorate


def given(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """The options that a caller gave, out of the `locals()` of such a function, whose `others` are not options."""
    return {name: value for name, value in arguments.items() if name not in others and value is not None}


def _entry(parameter: inspect.Parameter, description: str) -> str:
    default = "optional" if parameter.default is None else f"default {parameter.default!r}"
    return f"{parameter.name} : {default}\n{textwrap.indent(textwrap.fill(description, 112), '    ')}\n"
