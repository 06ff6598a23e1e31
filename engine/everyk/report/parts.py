"""What a report is made of, and which file gives each study's share of it."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Protocol, cast

from everyk.registry import all_studies
from everyk.render.chapters import Answer, Section
from everyk.scoring.runs import Run


class Chapter(Protocol):
    """A file of `report/chapters/`. It is given all runs of its study."""

    def answers(self, runs: list[Run]) -> Iterable[Answer]: ...

    def sections(self, runs: list[Run]) -> Iterable[Section]: ...


def chapters(runs: list[Run]) -> Iterator[tuple[Chapter, list[Run]]]:
    for name in ("sweep", "regression", *(study.name for study in all_studies()[1:])):
        if own := [run for run in runs if run.chapter == name]:
            yield (
                cast(
                    Chapter,
                    import_module(
                        "everyk.studies." + ("sweep.report_regression" if name == "regression" else f"{name}.report")
                    ),
                ),
                own,
            )
