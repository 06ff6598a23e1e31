"""Options with several values, each combination of which is a run."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xarray as xr

from everyk.execution.copying import Copy
from everyk.execution.execution import execute
from everyk.execution.schedulers import Progress
from everyk.execution.study import Study
from everyk.options.base import listed
from everyk.options.running import Running

COMBINED = ("metric", "scale", "protocol")
"""Options that take one value. A list of values makes one study for each combination."""
log = logging.getLogger("everyk")


def combinations(options: Mapping[str, Any]) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Each combination of listed values: the values that tell it apart, and its options."""
    lists = {name: values for name in COMBINED if name in options and (values := listed(options[name]))}
    for picks in itertools.product(*lists.values()):
        chosen = dict(zip(lists, picks, strict=True))
        yield [str(chosen[name]) for name in lists if len(lists[name]) > 1], {**options, **chosen}


def execute_once_each(
    families: Iterable[Iterable[tuple[Study, str | None]]], running: Running, progress: Progress
) -> list[xr.Dataset]:
    """The results of the distinct runs. A family is the combinations on one data set, each with its store.

    Of those whose settings come to the same, the first is run, and the others' stores are copies of its store.
    """
    distinct: list[tuple[Study, str | None]] = []
    repeats: list[tuple[int, Study, str]] = []
    for family in families:
        firsts: dict[str, int] = {}
        for study, out in family:
            attrs = study.layout.attrs
            if (first := firsts.setdefault(attrs["settings"], len(distinct))) == len(distinct):
                distinct.append((study, out))
                continue
            same = attrs["study"], distinct[first][0].layout.attrs["study"]
            log.info("%s comes to the same as %s, so only that is run.", *same, extra={"dataset": attrs["dataset"]})
            repeats += [(first, study, out)] if out else []
    results = execute(distinct, running, progress)
    if not running.dry_run:
        copies = [(Copy(study.layout, results[first]), out) for first, study, out in repeats]
        execute(copies, Running.parse({"workers": 1, "overwrite": running.overwrite}))
    return results
