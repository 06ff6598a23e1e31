"""The option `relabel`: a new name for some classes, by their old names."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from everyk.options.base import items

_EQUALS = re.compile("(?<![<>])=")
"""The sign in a class such as `<=50K` separates nothing."""
_FORM = 'Give OLD=NEW,OLD=NEW; or JSON, as in {"a,b": "c"}, for names with those marks; or in Python a mapping.'


def parsed_names(given: Any) -> dict[str, Any] | None:
    """From a mapping, a Series, or text such as `low.=low,high.=high`. None if it names no class."""
    if isinstance(given, str):
        pairs = _pairs(given)
    elif hasattr(given, "items"):
        pairs = [list(items(pair)) for pair in given.items()]
    else:
        raise ValueError(f"a {type(given).__name__} does not pair old names with new ones. {_FORM}")
    names: dict[str, Any] = {}
    for old, new in pairs:
        old = str(old).removesuffix(".0") if isinstance(old, float) else str(old).strip()
        if old in names:
            raise ValueError(f"{old!r} is named twice.")
        if not (new.strip() if isinstance(new, str) else isinstance(new, int | float) and math.isfinite(new)):
            raise ValueError(f"{old!r} cannot become {new!r}. Give text or a number; --na-values leaves a class out.")
        names[old] = new
    return names or None


def _pairs(text: str) -> list[list[Any]]:
    if text.lstrip().startswith("{"):
        with suppress(json.JSONDecodeError):
            return [list(pair) for pair in json.loads(text).items()]
    pairs = [[name.strip() for name in _EQUALS.split(entry)] for entry in text.split(",") if entry.strip()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{text!r} is not understood. {_FORM}")
    return pairs


def relabel_text(names: Mapping[str, Any]) -> str:
    """As the flag takes them: as pairs if those give the same names back, and else as JSON."""
    text = ",".join(f"{old}={new}" for old, new in names.items())
    with suppress(ValueError):
        if text.isprintable() and parsed_names(text) == names:
            return text
    return json.dumps(names, ensure_ascii=False)


NewNames = Annotated[
    dict[str, Any] | None, BeforeValidator(lambda given: None if given is None else parsed_names(given))
]
