"""Whether two runs are the same run, whichever releases made them."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from everyk.options.studies import Scored
from everyk.registry import study_named


def fingerprint(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What two runs must share to be the same run. Names, and the score that tables go by, may differ."""
    published = hashlib.sha256(attrs["published"].encode()).hexdigest()
    settings = _unscored(json.loads(attrs["settings"]))
    return {"kind": attrs["kind"], "data": attrs["input_hash"], **settings, "published": published}


def difference(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    """How a stored fingerprint differs from this run's, as words that follow "a run"; None if it does not.

    A run that is older than an option had its default. So a new option's default must do what was done before it,
    and must reach the attribute `settings` unchanged.
    """
    if theirs.get("kind") != ours["kind"]:
        return "of another study"
    if theirs.get("data") != ours["data"]:
        return "on other data"
    defaults = _unscored(study_named(ours["kind"]).options.model_construct().model_dump(mode="json"))
    theirs, ours = {**defaults, **theirs}, {**defaults, **ours}
    names = [name for name in {**ours, **theirs} if theirs.get(name) != ours.get(name)]
    return f"with other settings ({', '.join(names)})" if names else None


@cache
def build() -> str:
    """A hash of everyk's sources. Saved steps and staged input mean something only to the build that wrote them."""
    sources = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _unscored(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in Scored.model_fields}
