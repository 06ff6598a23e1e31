"""The error that a user can mend, and what all messages share.

A message names an option through `option`, so that it reads as a flag on the command line and as a keyword in Python.
It never shows the secrets in a URL.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class EverykError(ValueError):
    """A mistake in the input, the options or the surroundings. Its message names the cause and the remedy."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_secrets(arg) if isinstance(arg, str) else arg for arg in args))

    def __str__(self) -> str:
        # Options are spelled only here, since the worker that raises an error does not know who will read it.
        return spelled(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    @property
    def options(self) -> tuple[str, ...]:
        """The options that the message names, as their Python keywords."""
        return tuple(dict.fromkeys(match["name"] for match in _OPTION.finditer(super().__str__())))


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the name in `known` that is nearest to `word`, or lists them if none is near."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."


# Options in messages

# These marks are Unicode noncharacters, which are reserved for a program's internal use.
_OPTION = re.compile("\ufdd0(?P<name>\\w+)\ufdd1(?P<flag>.*?)\ufdd1(?P<keyword>.*?)\ufdd2", re.DOTALL)
_commands_running = 0


def option(name: str, value: object = None, *, bare: bool = False) -> str:
    """Name an option, and perhaps a value for it, inside the text of an error, a note or a warning.

    The code that writes a message does not know who will read it. So the text holds both spellings, `--skip-rows 2`
    and `skip_rows=2`, until `spelled` or `with_flags` picks one. A `bare` word needs no quotes after its flag.
    """
    flag = "--" + name.rstrip("_").replace("_", "-")
    if value is None:
        return f"\ufdd0{name}\ufdd1{flag}\ufdd1`{name}`\ufdd2"
    typed = "" if value is True else f" {value}" if bare else f" {value!r}"
    return f"\ufdd0{name}\ufdd1{flag}{typed}\ufdd1{name}={value!r}\ufdd2"


def with_flags(message: str) -> str:
    """Spell a message's options as flags. Stores, tables and reports keep messages in this form."""
    return _OPTION.sub(r"\g<flag>", message)


def spelled(message: str) -> str:
    """Spell a message's options as its reader types them: as flags while a command runs, and else as keywords."""

    def as_keyword(match: re.Match[str]) -> str:
        is_subject = match.start() == 0 and message.startswith(":", match.end())
        return match["name" if is_subject else "keyword"]

    return with_flags(message) if _commands_running else _OPTION.sub(as_keyword, message)


@contextmanager
def as_flags() -> Iterator[None]:
    """Make all threads spell options as flags, for as long as a command runs."""
    global _commands_running
    _commands_running += 1
    try:
        yield
    finally:
        _commands_running -= 1


def _spell_record(record: logging.LogRecord) -> bool:
    written = record.getMessage()
    if (text := spelled(written)) != written:
        record.msg, record.args = text, ()
    return True


logging.getLogger("everyk").addFilter(_spell_record)


# Secrets in URLs

SECRET = "SECRET"
"""The word that stands for a URL's user and password, and for its query."""
# `pathlib` leaves one of a scheme's two slashes. A password may hold a slash or an @, but does not look like a port.
_USER = re.compile(r"(\w\w://?)([^/?#:\[]*:(?!:|\d*(?:[/?#]|$))[^@]*@(?:[^/?#]*@)?|[^/?#]*@)")
# Away from the web, a question mark may be part of a name.
_QUERY = re.compile(r"(https?://?[^?#]*)[?#].*|(\w\w://?.*?)\?[^/?]*=.*", re.IGNORECASE | re.DOTALL)
_URL_IN_TEXT = re.compile(r"\w\w+:/\S*?(?=[.,:;)'\"]*(?:\s|$))")


def redact_url(location: str) -> str:
    """Return a URL with `SECRET` in place of its user, password and query. A local path is returned as it is."""
    return _redact(location) if "://" in location else location


def without_secrets(text: str, about: str = "") -> str:
    """Return a message with each of its URLs redacted.

    A library's message may also quote a user, password or query on its own. To hide those too, give the URL that the
    message is `about`.
    """
    text = _URL_IN_TEXT.sub(lambda url: _redact(url[0]), text.replace(about, redact_url(about)))
    if "://" not in about:
        return text
    query = about[len(without_query(about)) + 1 :]
    credentials = [part for _, user in _USER.findall(about) for part in re.split("[:/@]", user)]
    for secret in filter(None, [query, *credentials]):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", SECRET, text)
    return text


def without_query(url: str) -> str:
    """Return a URL without its query and fragment."""
    return _QUERY.sub(r"\1\2", url)


def _redact(url: str) -> str:
    return _QUERY.sub(rf"\1\2?{SECRET}", _USER.sub(rf"\1{SECRET}@", url))
