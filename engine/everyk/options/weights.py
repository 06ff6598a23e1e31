"""The option `weights`: a number for some columns, by their names."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

OTHERS = "*"
"""Stands for every column that is not named."""
LEAST, MOST = 1e-6, 1e6
_ENTRY = re.compile(r"\s*(.+?)\s*=\s*([^=,\s]+)\s*(?:,|$)", re.DOTALL)
_FORM = "Give columns by name, as in age=2,height=0.5, or in Python as a mapping."


def parsed_weights(given: Any) -> dict[str, float] | None:
    """From a mapping, a Series, or text such as `age=2,*=0.5`. None if it names no column."""
    if given is None:
        return None
    if isinstance(given, str):
        if given in ("uniform", "distance"):
            rule = "majority" if given == "uniform" else "inverse"
            raise ValueError(f"these are weights of columns. For scikit-learn's {given!r}, use the rule {rule!r}.")
        if _ENTRY.sub("", given).strip():
            raise ValueError(f"{given!r} is not understood. {_FORM}")
        pairs = _ENTRY.findall(given)
    elif hasattr(given, "items"):
        pairs = list(given.items())
    else:
        raise ValueError(f"a {type(given).__name__} does not name its columns. {_FORM}")
    weights: dict[str, float] = {}
    for name, value in pairs:
        if str(name) in weights:
            raise ValueError(f"{str(name)!r} is named twice.")
        weights[str(name)] = _weight(str(name), value)
    return weights or None


def _weight(name: str, value: Any) -> float:
    try:
        if (weight := float(value)) == 0 or LEAST <= weight <= MOST:
            return abs(weight)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name!r} has the weight {value!r}. Give 0, or a number from {LEAST:g} to {MOST:g}.")


def by_name(names: Sequence[str], weights: Sequence[float]) -> dict[str, float]:
    """The option that gives these columns these weights, the heaviest first. If most have 1, it names only the rest."""
    heaviest = sorted(zip(names, weights, strict=True), key=lambda pair: -pair[1])
    if 2 * weights.count(1) > len(weights):
        return {name: weight for name, weight in heaviest if weight != 1}
    return {name: weight for name, weight in heaviest if weight} | ({OTHERS: 0.0} if 0 in weights else {})


def weights_text(weights: Mapping[str, float]) -> str:
    """As the flag takes them."""
    return ",".join(f"{name}={repr(float(weight)).removesuffix('.0')}" for name, weight in weights.items())


def is_typable(weights: Mapping[str, float]) -> bool:
    """Whether the flag gives these weights back. A name such as `a=1,b` cannot be written in it."""
    text = weights_text(weights)
    return text.isprintable() and [name for name, _ in _ENTRY.findall(text)] == list(weights)


Weights = Annotated[dict[str, float] | None, BeforeValidator(parsed_weights)]
