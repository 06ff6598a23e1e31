"""What every study has, with or without features: its examples, its notes, and the provenance of its result."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from everyk.arrays import Array, Matrix
from everyk.datasets import Examples
from everyk.errors import EverykError, suggest
from everyk.options.studies import Scored, StudyOptions
from everyk.schema import FORMAT_VERSION, VARIABLES
from everyk.store.layout import Attributes, Layout
from everyk.voting.votes import code_dtype

log = logging.getLogger("everyk")


@dataclass(frozen=True)
class Origin:
    """Where a run comes from. A store keeps it, so that its report can say how to repeat it."""

    study: str | None = None
    source: Mapping[str, Any] = field(default_factory=dict)
    published: Iterable[Mapping[str, Any]] = ()
    graph: Mapping[str, Any] | None = None
    """The attribute `graph`, for a neighbour graph and its sweeps."""


class StudyExamples:
    input_hash: str | Callable[[], str]
    """Or a function that waits for it."""
    resolved: dict[str, Any]
    """The settings that the input decides, such as what `scale=auto` comes to."""

    def __init__(
        self, train: Examples, test: Examples | None, settings: StudyOptions, origin: Origin, quiet: bool = False
    ) -> None:
        self.train, self.test, self.evaluated, self.origin = train, test, test or train, origin
        self.classes, self.quiet = len(train.class_names), quiet
        self.notes: list[str] = []
        for note in train.notes:
            self.note(note)
        for warning in train.warnings:
            self.note(warning, logging.WARNING)
        if isinstance(settings, Scored):
            _check_score(train, settings)

    def note(self, text: str, level: int = logging.INFO) -> None:
        self.notes.append(text)
        log.log(logging.DEBUG if self.quiet else level, "%s", text, extra={"dataset": self.train.name})

    def arrays(self) -> dict[str, Matrix]:
        """What tasks read. Without a test set, the rows of `train` are the queries too."""
        arrays: dict[str, Matrix] = {}
        for name, examples in (("train", self.train), ("test", self.test)):
            if examples:
                arrays |= {name: examples.values, f"{name}_row": examples.row, f"{name}_label": examples.label}
                arrays |= {} if examples.group is None else {f"{name}_group": examples.group}
        return arrays

    def layout(
        self, settings: StudyOptions, evaluation: str, known: Mapping[str, Array | None], computed: dict[str, Any]
    ) -> Layout:
        """Of the result. It adds those of the shared variables that the study declares, such as `label`."""
        examples = self.evaluated
        resolved = settings.model_dump(mode="json") | self.resolved
        attrs = {
            "format_version": FORMAT_VERSION,
            "kind": settings.kind,
            "dataset": self.train.name,
            "study": self.origin.study or settings.kind,
            "target": self.train.target,
            "evaluation": evaluation,
            "settings": json.dumps(resolved),
            "source": json.dumps(dict(self.origin.source)),
            "notes": json.dumps(self.notes),
            "published": json.dumps(list(self.origin.published)),
            "input_hash": self.input_hash,
            "versions": _versions(),
            **({} if self.origin.graph is None else {"graph": json.dumps(self.origin.graph)}),
        }
        declared = VARIABLES[settings.kind]
        shared = {"example": examples.row, "class_name": examples.class_names, "label": examples.label}
        given = {**shared, "id": examples.id, "group": examples.group, **known}
        types: dict[str, Any] = {"correct": bool, "predicted": code_dtype(self.classes)}
        types = {name: dtype for name, dtype in types.items() if name in declared} | computed
        return Layout(
            declared,
            Attributes(attrs),
            {name: array for name, array in given.items() if array is not None and (name in declared or name in known)},
            {name: np.dtype(dtype) for name, dtype in types.items()},
        )

    @property
    def grouped(self) -> bool:
        """Whether both the training rows and the evaluated ones have groups."""
        return self.train.group is not None and self.evaluated.group is not None


def _check_score(train: Examples, settings: Scored) -> None:
    names = [str(name) for name in train.class_names.tolist()]
    if settings.score in ("auc", "ap") and len(names) != 2:
        raise EverykError(
            f"score={settings.score} needs two classes, and {train.name} has {len(names)}. Use balanced or f1."
        )
    if settings.positive is not None and settings.positive not in names:
        raise EverykError(
            f"positive: {train.name} has no class {settings.positive!r}. {suggest(settings.positive, names)}"
        )


@cache
def _versions() -> str:
    return json.dumps({name: version(name) for name in ("everyk", "numpy", "numba", "dask", "xarray", "zarr")})
