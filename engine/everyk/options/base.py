"""What all groups of options share: how lists are typed, and how a mistake is put into words."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from everyk.errors import EverykError, suggest


def listed(value: Any) -> list[Any]:
    """`"a, b"`, any iterable or a single value, as a list of plain Python values without repeats."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    plain = list(items(value))
    return [item for at, item in enumerate(plain) if item not in plain[:at]]


def items(value: Any) -> Iterator[Any]:
    """The plain Python values in an iterable, in an array of any library, or in a single value."""
    is_several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return (item.item() if hasattr(item, "item") else item for item in (value if is_several else [value]))


def one_of(known: Iterable[str]) -> BeforeValidator:
    """Accept only the names in `known`, and suggest one for any other."""

    def check(name: Any) -> str:
        if not isinstance(name, str) or name not in known:
            raise ValueError(f"{name!r} is unknown. {suggest(str(name), known)}")
        return name

    return BeforeValidator(check)


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
OTHERS_NAMES = {"n_neighbors": "k", "cv": "folds", "scoring": "score", "n_jobs": "workers", "random_state": "seed"}
"""What scikit-learn calls some options."""


class Options(BaseModel):
    """A frozen group of options. A field's description is its help text."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle that is older than an option had its default."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Take this group's options from `given`; None stands for the default."""
        try:
            return cls(**{name: given[name] for name in cls.model_fields if given.get(name) is not None})
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "value_error":
                reason = str(first["ctx"]["error"])
            else:
                reason = f"{first['msg'][0].lower()}{first['msg'][1:]}, not {first['input']!r}."
            raise EverykError(f"{first['loc'][0]}: {reason}" if first["loc"] else reason) from None


def refuse_unknown(
    given: Iterable[str], *groups: type[Options], also: Iterable[str] = (), arguments: Iterable[str] = ()
) -> None:
    """Raise if `given` names an option that none of `groups` has. A function's own `arguments` are only suggested."""
    known = [*also, *(name for group in groups for name in group.model_fields)]
    for name in given:
        if name not in known:
            offered = [other for other in (*arguments, *known) if other != name]
            hint = f"Did you mean {own!r}?" if (own := OTHERS_NAMES.get(name)) in offered else suggest(name, offered)
            raise EverykError(f"There is no option {name!r}. {hint}")
