"""What every study has, with or without features: its examples, its notes, and the provenance of its result."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from everyk.arrays import Array, Matrix
from everyk.data import Examples
from everyk.data.input_warnings import repeated_id_warning
from everyk.errors import with_flags
from everyk.execution.pasts import goes_by_time
from everyk.options.studies import Scored, StudyOptions
from everyk.registry import study_named
from everyk.schema import FORMAT_VERSION
from everyk.store.layout import Layout, LazyAttributes
from everyk.studies.base.validation import check_score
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
        self.timed = goes_by_time(train, test)
        """Whether only earlier rows may vote, and that keeps some from it."""
        self.asked: Array | None = None
        """The positions of the examples in their matrix, if it has other rows too."""
        self.classes, self.quiet = len(train.class_names), quiet
        # Distances that come without their rows do not tell this.
        self.columns = 0 if settings.metric == "precomputed" else len(train.columns.names)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        for note in train.notes:
            self.note(note)
        for warning in train.warnings:
            self.note(warning, logging.WARNING)
        if (repeats := repeated_id_warning(train)) and not test:
            self.note(repeats, logging.WARNING, again=False)
        if isinstance(settings, Scored):
            check_score(settings, train)

    def note(self, text: str, level: int = logging.INFO, again: bool = True) -> None:
        """A warning is said `again` beside the result's figures, unless the tables have their own words for it."""
        self.notes.append(with_flags(text))
        self.warnings += [with_flags(text)] * (again and level >= logging.WARNING)
        self.say(text, level)

    def say(self, text: str, level: int) -> None:
        """Log what the result does not keep."""
        log.log(logging.DEBUG if self.quiet else level, "%s", text, extra={"dataset": self.train.name})

    def evaluate_only(self, kept: Array) -> None:
        """Keep the examples at these rising positions. The other training rows still vote."""
        self.asked, self.evaluated = kept.astype(np.int32), self.evaluated.take(kept, features=False)

    def arrays(self) -> dict[str, Matrix]:
        """What tasks read. Without a test set, the rows of `train` are the queries too."""
        arrays: dict[str, Matrix] = {}
        for name, examples in (("train", self.train), ("test", self.test)):
            if examples:
                arrays |= {name: examples.values, f"{name}_row": examples.row, f"{name}_label": examples.label}
                arrays |= {} if examples.group is None else {f"{name}_group": examples.group}
                arrays |= {f"{name}_time": examples.time} if self.timed and examples.time is not None else {}
        arrays |= {} if self.asked is None else {"asked": self.asked}
        return arrays | ({} if self.train.numbers is None else {"distinct_targets": self.train.numbers})

    def layout(
        self, settings: StudyOptions, evaluation: str, known: Mapping[str, Array | None], computed: dict[str, Any]
    ) -> Layout:
        """Of the result. It adds those of the shared variables that the study declares, such as `label`."""
        examples = self.evaluated
        resolved = settings.model_dump(mode="json") | self.resolved
        resolved |= {} if examples.numbers is None else {"task": "regression"}
        resolved |= {} if self.train.fold is None else {"own_folds": True}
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
            "warnings": json.dumps(self.warnings),
            "published": json.dumps(list(self.origin.published)),
            "columns": self.columns,
            "column_names": json.dumps(_column_names(self.train)),
            "input_hash": self.input_hash if examples.numbers is None else self._hash_with_numbers,
            "versions": _versions(),
            **({} if self.origin.graph is None else {"graph": json.dumps(self.origin.graph)}),
        }
        declared = study_named(settings.kind).variables
        shared = {"example": examples.row, **targets_of(examples)}
        shared |= {"class_name": examples.class_names} if examples.numbers is None else {}
        given = {**shared, "id": examples.id, "group": examples.group, **known}
        verdicts: dict[str, Any] = {"correct": bool, "predicted": code_dtype(self.classes)}
        types = (verdicts if self.train.target_kind == "classes" and "correct" in declared else {}) | computed
        return Layout(
            declared,
            LazyAttributes(attrs),
            {name: array for name, array in given.items() if array is not None and (name in declared or name in known)},
            {name: np.dtype(dtype) for name, dtype in types.items()},
        )

    def _hash_with_numbers(self) -> str:
        """The rows' own hash covers only where each target stands among the distinct ones."""
        assert self.train.numbers is not None
        of_rows = self.input_hash() if callable(self.input_hash) else self.input_hash
        return hashlib.sha256(of_rows.encode() + self.train.numbers.tobytes()).hexdigest()

    @property
    def grouped(self) -> bool:
        """Whether both the training rows and the evaluated ones have groups."""
        return self.train.group is not None and self.evaluated.group is not None


def targets_of(examples: Examples, prefix: str = "") -> dict[str, Array]:
    """The variable `label`, or in regression `target`."""
    if examples.numbers is None:
        return {f"{prefix}label": examples.label}
    return {f"{prefix}target": np.where(examples.label < 0, np.nan, examples.numbers[examples.label])}


def _column_names(train: Examples) -> dict[str, Any]:
    features = dict(train.columns.kinds)
    return {"features": features, "roles": dict(train.role_columns)} if features else {}


@cache
def _versions() -> str:
    return json.dumps({name: version(name) for name in ("everyk", "numpy", "numba", "dask", "xarray", "zarr")})
