"""The error that a user can mend, and the wording that its messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from everyk.spelling import spelled, verbatim

SECRET = "SECRET"
"""Stands for a URL's user and password, and for its query."""
# `pathlib` leaves one of a scheme's two slashes. A password may hold a slash or an @, but does not look like a port.
_USER = re.compile(r"(\w\w://?)([^/?#:\[]*:(?!:|\d*(?:[/?#]|$))[^@]*@(?:[^/?#]*@)?|[^/?#]*@)")
# Away from the web, a question mark may be part of a name.
_QUERY = re.compile(r"(https?://?[^?#]*)[?#].*|(\w\w://?.*?)\?[^/?]*=.*", re.IGNORECASE | re.DOTALL)
_URL_IN_TEXT = re.compile(r"\w\w+:/\S*?(?=[.,:;)'\"]*(?:\s|$))")


class EverykError(ValueError):
    """A mistake in the input, the options or the surroundings. Its message names the cause and the remedy."""

    def __init__(self, *words: object) -> None:
        super().__init__(*(without_secrets(each) if isinstance(each, str) else each for each in words))

    def __str__(self) -> str:
        # Not in `__init__`, since the worker that raises it does not know who will read it.
        return spelled(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


def shown(location: str) -> str:
    """A URL with `SECRET` for its user, password and query; a path as it is."""
    return verbatim(_hidden(location) if "://" in location else location)


def without_secrets(text: str, about: str = "") -> str:
    """A message with each of its URLs as `shown`. A library's message `about` a URL may also quote parts of that."""
    text = _URL_IN_TEXT.sub(lambda url: _hidden(url[0]), text.replace(about, shown(about)))
    parts = [part for _, user in _USER.findall(about) for part in re.split("[:/@]", user)]
    for part in filter(None, [about[len(without_query(about)) + 1 :], *parts] if "://" in about else []):
        text = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", SECRET, text)
    return text


def without_query(url: str) -> str:
    return _QUERY.sub(r"\1\2", url)


def _hidden(url: str) -> str:
    return _QUERY.sub(rf"\1\2?{SECRET}", _USER.sub(rf"\1{SECRET}@", url))


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them if none is near."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return verbatim(f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}.")
