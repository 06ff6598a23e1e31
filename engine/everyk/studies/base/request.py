"""From data and options, as a user gives them, to a study that is ready to run."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from everyk.data import Examples, prepare
from everyk.data.sources import is_location
from everyk.errors import EverykError, shown
from everyk.execution.pasts import goes_by_time
from everyk.execution.study import Study
from everyk.options.base import refuse_unknown
from everyk.options.reading import ROLES, Reading, is_name
from everyk.options.running import Running
from everyk.options.studies import StudyOptions
from everyk.registry import all_studies, study_named
from everyk.studies.base.graph_source import graph_in
from everyk.studies.base.input_warnings import auto_scale_warnings
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.study_examples import Origin
from everyk.studies.sweep.graph_data import GraphData, Labelling


@dataclass(frozen=True)
class Request:
    """One study of one data set."""

    kind: str
    data: Any
    """Rows, or a neighbour graph."""
    options: Mapping[str, Any]
    """Of the study and of reading. From Python, the `ROLES` may be arrays."""
    y: Any = None
    test: Any = None
    """The second input: a test set or queries; or the classes of a graph's queries."""
    name: str | None = None
    study: str | None = None
    published: Iterable[Mapping[str, Any]] = field(default=())

    def ready(self) -> Study:
        entry = study_named(self.kind)
        # One study's imports should not slow down another's start.
        module = entry.part("steps")
        if entry.takes_graph and self._graph is not None:
            return cast(Study, module.GraphSweepStudy(*self._graph_data(self._graph)))
        data, settings = self.study_data()
        study = cast(Study, getattr(module, entry.steps)(data, settings))
        if self.kind == "sweep" and type(self.data) in (np.ndarray, pd.DataFrame):
            for warning in auto_scale_warnings(data, settings):
                logging.getLogger("everyk").warning("%s", warning)
        return study

    def study_data(self, unlabelled_test: bool = False) -> tuple[StudyData, Any]:
        """The examples with their features, and the study's settings."""
        settings, reading, arrays = self._parsed()
        if self._graph is not None:
            raise EverykError(
                "This needs the rows themselves, and a neighbour graph does not hold them. Only a sweep takes a graph."
            )
        train, test = prepare(
            self.data,
            self.y,
            test=self.test,
            reading=reading,
            target=study_named(settings.kind).target,
            unlabelled_test=unlabelled_test,
            name=self.name,
            **arrays,
        )
        _refuse_unhonoured(settings, train, test)
        return StudyData(train, test, settings, self._origin(reading)), settings

    def _graph_data(self, graph: xr.Dataset) -> tuple[GraphData, Any]:
        settings, reading, arrays = self._parsed()
        labelling = Labelling(self.y, self.test, reading, arrays)
        return GraphData(graph, labelling, settings, self._origin(reading), self.name), settings

    @cached_property
    def _graph(self) -> xr.Dataset | None:
        return graph_in(self.data)

    @property
    def _second_input(self) -> str:
        return study_named(self.kind).second_input or "test"

    def _parsed(self) -> tuple[StudyOptions, Reading, dict[str, Any]]:
        """The last are the options that were given as arrays."""
        options = self.options
        refuse_unknown(
            options, study_named(self.kind).options, Reading, Running, arguments=(self._second_input, "out", "name")
        )
        arrays = {role: options[role] for role in ROLES if not is_name(options.get(role))}
        settings = study_named(self.kind).options.parse(options)
        return settings, Reading.parse({name: value for name, value in options.items() if name not in arrays}), arrays

    def _origin(self, reading: Reading) -> Origin:
        inputs = {"data": self.data, self._second_input: self.test}
        named = {role: os.fspath(given) for role, given in inputs.items() if is_location(given)}
        source = named | reading.model_dump(mode="json", exclude_defaults=True)
        source |= {role: shown(source[role]) for role in source.keys() & {*named, *Reading.paths, *reading.role_files}}
        return Origin(self.study, source, self.published)


def _refuse_unhonoured(settings: StudyOptions, train: Examples, test: Examples | None) -> None:
    """Every study honours `time` if all its test rows are later than all its training rows."""
    for option, applies in (("time", goes_by_time(train, test)), ("fold_column", train.fold is not None)):
        if applies and option not in study_named(settings.kind).supports:
            others = " or ".join(study.kind for study in all_studies() if option in study.supports)
            second = study_named(settings.kind).second_input
            later = f"; or give it later rows alone with --{second}" if option == "time" and second else ""
            raise EverykError(
                f"{settings.kind} cannot go by --{option.replace('_', '-')}. Use {others}{later}; or name that column "
                "under --drop instead."
            )
