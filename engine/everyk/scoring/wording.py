"""Numbers, scores and lists as they are printed, in tables and in sentences."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from everyk.scoring.intervals import ERROR
from everyk.scoring.scores import SCORES

Row = dict[Any, Any]


def percent(share: float, sign: str = "") -> str:
    return "" if math.isnan(share) else f"{100 * share:{sign}z.2f}"


def percent_range(low: float, high: float, sign: str = "") -> str:
    return f"{percent(low, sign)} to {percent(high, sign)}"


def format_number(value: float, sign: str = "") -> str:
    """At least four significant digits, and all those before the point."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    power = int(f"{value:.3e}".partition("e")[2])
    return f"{value:{sign}z,.{max(0, 3 - power)}f}" if -5 < power < 12 else f"{value:{sign}.3e}"


def score_formatter(score: str) -> Callable[..., str]:
    """How a score's values are printed, with an optional sign."""
    scale = SCORES[score].scale
    return (
        percent if scale.is_share else format_number if scale is ERROR else lambda value, sign="": f"{value:{sign}z.4f}"
    )


def format_score(row: Row, *names: str, sign: str = "") -> str:
    """A value of the row's score, or the range between two."""
    return " to ".join(score_formatter(row["score"])(row[name], sign) for name in names)


def score_unit(row: Row, form: str = "{}") -> str:
    """The percent sign in `form`, if the row's score is a share."""
    return form.format("%") * SCORES[row["score"]].scale.is_share


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def short_list(names: Iterable[str], most: int = 6) -> str:
    """The first few of `names`, each once. Semicolons part them if any has a comma."""
    distinct = list(dict.fromkeys(names))
    between = "; " if any(", " in name for name in distinct) else ", "
    return between.join(distinct[:most]) + f" and {len(distinct) - most:,} more" * (len(distinct) > most)


def format_k_list(k: Sequence[int]) -> str:
    """A k list as the options read it, such as `1,3-7,11-51:2`."""
    values, parts, first = sorted(set(k)), [], 0
    while first < len(values):
        last = min(first + 1, len(values) - 1)
        step = int(values[last] - values[first])
        while last + 1 < len(values) and values[last + 1] - values[last] == step:
            last += 1
        if last - first < 2:
            last = first
        parts.append(f"{values[first]}-{values[last]}{f':{step}' * (step > 1)}" if last > first else str(values[first]))
        first = last + 1
    return ",".join(parts)
