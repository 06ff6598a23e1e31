"""Rules of one's own: functions from distances to weights, as scikit-learn's `weights` takes."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from everyk.options.base import listed, one_of
from everyk.options.choices import RULES


class OwnRule(str):
    """A rule's name, which carries its function to wherever the name goes. A store keeps the name alone."""

    function: Callable[[Any], Any]

    def __new__(cls, name: str, function: Callable[[Any], Any]) -> Self:
        rule = super().__new__(cls, name)
        rule.function = function
        return rule

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnRule, (str(self), self.function)

    def checksum(self) -> str:
        """Of its weights at fixed distances from 0 to 1e9. A store tells by it whether the function has changed."""
        import numpy as np

        rng, checksum = np.random.default_rng(0), hashlib.sha256()
        for decade in range(-9, 10):
            for shape in ((256, 1), (256, 8), (16, 64)):
                distance = np.sort(rng.random(shape)) * 10.0**decade
                distance[0, 0] = 0
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    try:
                        checksum.update(np.array(self.function(distance), np.float32, order="C").data)
                    except Exception:  # It need not take distances that the data does not have.
                        checksum.update(b"refused")
        return checksum.hexdigest()[:16]


def named_rules(given: Any) -> tuple[str, ...]:
    """Names of `RULES`, and an `OwnRule` for each function. A mapping gives functions their names."""
    rules: list[str] = []
    for item in [given] if isinstance(given, Mapping | OwnRule) or callable(given) else listed(given):
        if isinstance(item, Mapping):
            rules += [_own(str(name), function, rules) for name, function in item.items()]
        elif callable(item):
            name = getattr(getattr(item, "func", item), "__name__", type(item).__name__)
            rules.append(_own("own" if name == "<lambda>" else name, item, rules))
        else:
            rules.append(item if isinstance(item, OwnRule) else one_of(RULES).func(item))  # type: ignore[call-arg]
    if not rules:
        raise ValueError("the list is empty. Give at least one value.")
    if len(set(rules)) < len(rules):
        raise ValueError("two rules have the same name. Give each its own.")
    return tuple(rules)


def named_rule(given: Any) -> str:
    rule, *others = named_rules(given)
    if others:
        raise ValueError("give one rule, not several.")
    return rule


def checksums(rules: Iterable[str]) -> dict[str, str]:
    return {str(rule): rule.checksum() for rule in rules if isinstance(rule, OwnRule)}


def _own(name: str, function: Any, taken: list[str]) -> OwnRule:
    if not callable(function):
        raise ValueError(f"{name!r} must stand for a function, not {function!r}.")
    name = f"own-{name}" if name in RULES else name
    numbered = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 2)))
    return OwnRule(next(each for each in numbered if each not in taken), function)
