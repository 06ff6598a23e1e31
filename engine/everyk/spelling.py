"""How messages name an option. The source writes its flag, as in `--skip-rows 2`; Python users read `skip_rows=2`."""

import keyword
import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_WORDS = (
    "yes|no|auto|tab|cp1252|utf-16|NA|first|balanced|keep|nested|regression|classification|standard|minkowski|"
    "precomputed|none|order"
)
"""The values that messages put after a flag without quotes."""
_SWITCHES = ("overwrite", "processes", "dry_run", "stratify")
_FLAG = (
    r"(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?=[.,;:?)]*(?:\s|$))"
    rf"(?: (?:(?P<value>{_QUOTED}|(?:\d+|FILE|STORE)\b)|(?P<word>{_WORDS})\b))?"
)
_KEPT = rf"(?<!\w){_QUOTED}|`[^`\n]*`"
"""Users' cells and column names are quoted, and whole commands stand in backticks."""

_verbatim: deque[str] = deque(maxlen=64)
_commands_running = 0


def spelled(message: str) -> str:
    """`message` as its reader types options: unchanged under the command line, and else with Python's keywords."""
    if _commands_running or "--" not in message:
        return message
    own = sorted((text for text in list(_verbatim) if text in message), key=len, reverse=True)
    return re.sub("|".join([*map(re.escape, own), _KEPT, _FLAG]), _keyword, message)


def verbatim(text: str) -> str:
    """Return a user's `text`, such as a path, that messages will hold without quotes. `spelled` will leave it alone."""
    if "--" in text and text not in _verbatim and re.search(_FLAG, text):
        _verbatim.append(text)
    return text


@contextmanager
def as_flags() -> Iterator[None]:
    """While a command runs, messages keep their flags, in all threads."""
    global _commands_running
    _commands_running += 1
    try:
        yield
    finally:
        _commands_running -= 1


def _keyword(match: re.Match[str]) -> str:
    if match["flag"] is None:
        return match[0]
    name = match["flag"].replace("-", "_")
    name += "_" * keyword.iskeyword(name)
    if match["value"] or match["word"]:
        return f"{name}={match['value'] or repr(match['word'])}"
    if match.start() == 0 and match.string.startswith(":", match.end()):
        return name
    return f"{name}=True" if name in _SWITCHES else f"`{name}`"


def _spell_record(record: logging.LogRecord) -> bool:
    if (text := spelled(written := record.getMessage())) != written:
        record.msg, record.args = text, ()
    return True


logging.getLogger("everyk").addFilter(_spell_record)
