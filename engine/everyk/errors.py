"""The error that a user can mend, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class EverykError(ValueError):
    """A mistake in the input, the options or the surroundings. Its message names the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them if none is near."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."
