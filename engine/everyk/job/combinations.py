"""Options with several values, each combination of which is a run."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from everyk.cluster.study import Study
from everyk.options.base import listed

COMBINED = ("metric", "scale", "protocol")
"""Options that take one value. A list of values makes one study for each combination."""
log = logging.getLogger("everyk")


def combinations(options: Mapping[str, Any]) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Each combination of listed values: the values that tell it apart, and its options."""
    lists = {name: values for name in COMBINED if name in options and (values := listed(options[name]))}
    for picks in itertools.product(*lists.values()):
        chosen = dict(zip(lists, picks, strict=True))
        yield [str(chosen[name]) for name in lists if len(lists[name]) > 1], {**options, **chosen}


def once_each(runs: Iterable[tuple[Study, str | None]]) -> list[tuple[Study, str | None]]:
    """Of the combinations on one data set, with their stores, the first of those whose settings come to the same."""
    distinct: dict[str, tuple[Study, str | None]] = {}
    for study, out in runs:
        attrs = study.layout.attrs
        if (first := distinct.setdefault(attrs["settings"], (study, out))[0]) is not study:
            same = attrs["study"], first.layout.attrs["study"]
            log.info("%s comes to the same as %s, so only that is run.", *same, extra={"dataset": attrs["dataset"]})
    return list(distinct.values())
