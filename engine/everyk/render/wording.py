"""Names and counts as the page and its figures print them."""

import re
from collections.abc import Iterable

from everyk.registry import study_named
from everyk.scoring.runs import Run

# Controls, marks that reverse the writing direction, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def noun(run: Run) -> str:
    """What such a run is called."""
    entry = study_named(run.kind)
    return entry.noun if run.chapter == entry.name else run.chapter


def visible(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def some(names: Iterable[str], most: int = 6) -> str:
    """The first few of `names`, each once. Semicolons part them if any has a comma."""
    distinct = list(dict.fromkeys(names))
    between = "; " if any(", " in name for name in distinct) else ", "
    return between.join(distinct[:most]) + f" and {len(distinct) - most:,} more" * (len(distinct) > most)
