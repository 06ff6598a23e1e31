"""From data and options, as a user gives them, to a study that is ready to run."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from everyk.cluster.study import Study
from everyk.datasets import prepare
from everyk.errors import shown
from everyk.options.base import refuse_unknown
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import STUDIES
from everyk.studies.study_data import Origin, StudyData


@dataclass(frozen=True)
class Request:
    """One study of one data set."""

    kind: str
    data: Any
    options: Mapping[str, Any]
    """Of the study and of reading. From Python, `group` and `id` may be arrays."""
    y: Any = None
    test: Any = None
    """The second input: a test set or queries."""
    name: str | None = None
    study: str | None = None
    published: Iterable[Mapping[str, Any]] = field(default=())

    def study_data(self, unlabelled_test: bool = False) -> tuple[StudyData, Any]:
        """The examples, and the study's settings."""
        entry = STUDIES[self.kind].entry
        second = entry.second_input or "test"
        refuse_unknown(self.options, STUDIES[self.kind], Reading, Running, arguments=(second, "out", "name"))
        arrays = {
            role: given for role in ("group", "id") if not isinstance(given := self.options.get(role), str | int | None)
        }
        settings = STUDIES[self.kind].parse(self.options)
        reading = Reading.parse({name: value for name, value in self.options.items() if name not in arrays})
        train, test = prepare(
            self.data,
            self.y,
            test=self.test,
            reading=reading,
            target=entry.target,
            unlabelled_test=unlabelled_test,
            name=self.name,
            **arrays,
        )
        named = {
            role: os.fspath(given)
            for role, given in (("data", self.data), (second, self.test))
            if isinstance(given, str | os.PathLike)
        }
        source = named | reading.model_dump(mode="json", exclude_defaults=True)
        source |= {role: shown(source[role]) for role in source.keys() & {*named, *Reading.paths}}
        origin = Origin(self.study, source, self.published)
        return StudyData(train, test, settings, origin), settings

    def ready(self) -> Study:
        entry = STUDIES[self.kind].entry
        # One study's imports should not slow down another's start.
        study: Study = getattr(import_module(f"everyk.studies.{entry.module}"), entry.study)(*self.study_data())
        return study
