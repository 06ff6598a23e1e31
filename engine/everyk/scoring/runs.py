"""A result as tables see it: checked, named, narrowed to some k, and read a block at a time."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import EverykError, suggest, verbatim
from everyk.options.studies import Near, Nearness, Scored, k_list
from everyk.registry import study_named
from everyk.schema import kind_of, source_of_rows
from everyk.scoring.scores import SCORES
from everyk.store.legacy import settings_of

CELLS = 1 << 21
"""Values of one variable that are worked on at once."""
CACHED_BYTES = 1 << 24
"""A smaller variable is read from its store only once."""
NO_CLASSES = "A neighbour graph has no classes: sweep it first, with `everyk sweep GRAPH --labels FILE`."

T = TypeVar("T")


class NotApplicable(EverykError):
    """A table does not apply to a result. Among several results, that one is skipped."""


class Run:
    """Tables that are given the same Run share what it has read and worked out."""

    scheduler: str | None = None
    """The Dask scheduler that reads a store. By default the active one."""

    def __init__(
        self, result: xr.Dataset, k: Any = None, score: str | None = None, positive: Any = None, near: Any = None
    ) -> None:
        self.kind, self.settings = kind_of(result), settings_of(result)
        self.dataset, self.study = verbatim(str(result.attrs["dataset"])), verbatim(str(result.attrs["study"]))
        self.result, self.evaluation = result, str(result.attrs["evaluation"])
        self._kept: dict[Hashable, Any] = {}
        try:
            self.only_k = None if k is None else k_list(k)
        except ValueError as error:
            raise EverykError(f"k: {error}") from None
        if self.kind == "sweep" and "k" in result.dims:
            stored = result.variables["k"].values
            chosen = [at for at in np.argsort(stored) if self.only_k is None or stored[at] in self.only_k]
            if not np.array_equal(chosen, np.arange(len(stored))):
                self.result = result.isel(k=np.array(chosen, int))
        if score is not None:
            score = Scored.parse({"score": score}).score
        self.score: str = score or self.settings.get("score", "accuracy")
        self._positive = self.settings.get("positive") if positive is None else str(positive)
        self.near = None if near is None else Nearness.parse({"near": near}).near

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]  # type: ignore[no-any-return]

    def near_or(self, default: Near) -> Near:
        """What counts as a copy: as it was asked for, or else `default`."""
        return default if self.near is None else self.near

    def has(self, name: str) -> bool:
        return name in self.result.variables

    def read(self, name: str, **where: Any) -> Array:
        """A variable, or its part at the slices or positions `where`, with the schema's dimensions in their order."""
        variable = self.loaded(self._variable(name).isel(where, missing_dims="ignore"))
        return np.asarray(variable.set_dims(study_named(self.kind).variables[name].dims).values)  # type: ignore[no-untyped-call]

    def loaded(self, variable: xr.Variable) -> xr.Variable:
        return variable.to_base_variable().compute(scheduler=self.scheduler)

    def blocks(self, *names: str, **where: Any) -> Iterator[tuple[slice, list[Array]]]:
        """Runs of examples, with their parts of the variables `names`. A store's chunks do not move their borders."""
        first = self._variable(names[0])
        width = math.prod(len(where[dim]) if dim in where else n for dim, n in first.sizes.items() if dim != "example")
        step, n = max(1, CELLS // max(1, width)), self.examples
        span = step * math.ceil(max(first.chunksizes.get("example", (1,))) / step)
        axes = [study_named(self.kind).variables[name].dims.index("example") for name in names]
        for start in range(0, n, span):
            arrays = [self.read(name, example=slice(start, start + span), **where) for name in names]
            for at in range(0, min(span, n - start), step):
                cuts = [(*[slice(None)] * axis, slice(at, at + step)) for axis in axes]
                yield slice(start + at, min(start + at + step, n)), [a[c] for a, c in zip(arrays, cuts, strict=True)]

    @property
    def target_kind(self) -> str:
        """`classes`, `numbers` or `none`."""
        if study_named(self.kind).target == "none":
            return "none"
        return "numbers" if self.settings.get("task") == "regression" else "classes"

    @property
    def labelled(self) -> bool:
        """Whether its examples have classes or numbers."""
        return self.target_kind != "none"

    @property
    def chapter(self) -> str:
        """The name of its files in `tables/summaries/` and `report/chapters/`."""
        return "regression" if self.kind == "sweep" and self.target_kind == "numbers" else study_named(self.kind).name

    @property
    def scored(self) -> bool:
        """Whether its study has candidates that a score can rank."""
        return issubclass(study_named(self.kind).options, Scored)

    @property
    def remedy(self) -> str:
        """A sentence to end a refusal with, if the result has no classes."""
        return "" if self.labelled else f" {NO_CLASSES}"

    @cached_property
    def examples(self) -> int:
        """How many there are."""
        if not (count := self.result.sizes.get("example", 1)):
            raise EverykError(f"This selection of {self.dataset} has no examples. Select some.")
        return count

    @cached_property
    def label(self) -> Array:
        if self.target_kind != "classes":
            raise NotApplicable(NO_CLASSES) if not self.labelled else self.unfit("This")
        return self.truth

    @property
    def truth_name(self) -> str:
        return "target" if self.target_kind == "numbers" else "label"

    @cached_property
    def truth(self) -> Array:
        """Each example's label, or in regression its target."""
        return self.read(self.truth_name)[: self.examples]

    @cached_property
    def train_truth(self) -> Array:
        return self.read(f"train_{self.truth_name}")

    @cached_property
    def classes(self) -> Array:
        """Their names. A regression has none."""
        return np.empty(0, str) if self.target_kind == "numbers" else self.read("class_name")

    def unfit(self, what: str) -> NotApplicable:
        """The refusal of something that is for the other kind of target."""
        if self.target_kind == "numbers":
            return NotApplicable(
                f"{what} is for classes, and {self.dataset} is a regression. Its scores are in the table error."
            )
        return NotApplicable(
            f"{what} is for a regression, and {self.dataset} has classes. Its scores are in the table accuracy."
        )

    def rule_at(self, rule: str | None) -> int:
        """The position of one of its rules; by default of the first."""
        if rule is not None and rule not in (rules := self.rules.tolist()):
            raise EverykError(f"rule: the sweep of {self.dataset} has no rule {rule!r}. {suggest(str(rule), rules)}")
        return 0 if rule is None else int(self.rules.tolist().index(rule))

    @cached_property
    def sizes(self) -> Array:
        """The examples of each class."""
        return np.bincount(self.label, minlength=len(self.classes))

    @cached_property
    def k(self) -> Array:
        """A sweep's values of k, rising."""
        if not len(k := self.read("k")):
            raise NotApplicable(
                f"The sweep of {self.dataset} has none of those values of k. Choose among those it ran."
            )
        return k

    @cached_property
    def rules(self) -> Array:
        return self.read("rule")

    @cached_property
    def positive(self) -> int | None:
        """The class that was named, or else the rarer of two: among a sweep's training rows, since a test set may be
        balanced."""
        names = [str(name) for name in self.classes.tolist()]
        if not names:
            return None
        if self._positive is None:
            sizes = np.bincount(self.read("train_label"), minlength=2) if self.has("train_label") else self.sizes
            return int(sizes[1] <= sizes[0]) if len(names) == 2 else None
        if self._positive not in names:
            raise EverykError(
                f"positive: {self.dataset} has no class {self._positive!r}. {suggest(self._positive, names)}"
            )
        return names.index(self._positive)

    def _variable(self, name: str) -> xr.Variable:
        if not self.has(name):
            raise EverykError(f"This result of {self.dataset} lacks the variable {name!r}. Pass the whole Dataset.")
        variable = self.result.variables[name]
        if variable.nbytes > CACHED_BYTES:
            return variable
        return self.keep(("variable", name), lambda: self.loaded(variable))


Named = Mapping[Any, xr.Dataset | Iterable[xr.Dataset]]
"""For each name, a run: its result, or its results on several data sets."""
Results = xr.Dataset | Run | Iterable[xr.Dataset | Run] | Named


def flatten_results(results: Any) -> list[Any]:
    """The results in a list. The keys of a mapping become the names of their studies."""
    if isinstance(results, xr.Dataset | xr.DataArray | pd.DataFrame | str) or not isinstance(results, Iterable):
        return [results]
    if not isinstance(results, Mapping):
        return list(results)
    named = [(str(name), result) for name, own in results.items() for result in flatten_results(own)]
    return [result.assign_attrs(study=name) if isinstance(result, xr.Dataset) else result for name, result in named]


def as_runs(
    results: Results, k: Any = None, score: str | None = None, positive: Any = None, near: Any = None
) -> list[Run]:
    """A Run for each result. Those with the same data set and study are told apart by their settings."""
    if not (given := flatten_results(results)):
        raise EverykError("There are no results. Pass a Dataset from a study or from open_store, or several.")
    runs = [each if isinstance(each, Run) else Run(each, k, score, positive, near) for each in given]
    score = score and Scored.parse({"score": score}).score
    if score is not None and any(run.target_kind == SCORES[score].target for run in runs):
        for run in runs:  # Among classes and numbers together, a score is meant for those that it fits.
            run.score = run.score if run.target_kind == SCORES[score].target else run.settings.get("score", run.score)
    namesakes: dict[tuple[str, str, str], list[Run]] = {}
    for run in runs:
        namesakes.setdefault((run.kind, run.dataset, run.study), []).append(run)
    for alike in (alike for alike in namesakes.values() if len(alike) > 1):
        names = [f"{run.study} {own}".strip() for run, own in zip(alike, differing_settings(alike), strict=True)]
        for run, name in zip(alike, number_repeats(names), strict=True):
            run.study = name
    return runs


def number_repeats(names: Sequence[str]) -> list[str]:
    """`names`, with a number after those that repeat."""
    count = Counter(names)
    return [f"{name} #{names[: at + 1].count(name)}" if count[name] > 1 else name for at, name in enumerate(names)]


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """For each run, its values of the settings in which the runs differ, but for the lists that a run tries out."""
    groups = [source_of_rows(run.result).get("group", "given") if run.has("group") else None for run in runs]
    described = [
        {"evaluation": run.evaluation, "group": group} | run.settings for run, group in zip(runs, groups, strict=True)
    ]
    names = [
        name
        for name in dict.fromkeys(name for own in described for name in own)
        if name not in ("k", "rules", "own_rules", "predictors", "sizes", "features", *Scored.model_fields)
        and len({str(own[name]) for own in described if name in own}) > 1
    ]
    return [" ".join(f"{name}={own[name]}" for name in names if own.get(name) is not None) for own in described]


def gather_table(
    runs: list[Run],
    kinds: str,
    rows: Callable[[Run], Iterable[dict[str, Any]]],
    targets: Collection[str] = ("classes", "none"),
) -> pd.DataFrame:
    """One table of the runs that it fits. `rows` gives a run's columns in batches; `kinds` reads `sweep or bag`."""
    fitting, frames = [run for run in runs if run.kind in kinds.split(" or ")], []
    remedy = runs[0].remedy or " Choose another table or store."
    refusal = NotApplicable(f"This table needs the result of {kinds}, not of {runs[0].kind}.{remedy}")
    for run in fitting:
        try:
            if run.target_kind not in targets:
                raise run.unfit("This table")
            frames += [pd.DataFrame({"dataset": run.dataset, **batch, "study": run.study}) for batch in rows(run)]
        except NotApplicable as error:
            refusal = error
    if not frames:
        raise refusal
    return pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]


def moved_to_end(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Columns that release 1.0.0 lacked go last, so that the others keep their positions."""
    return frame[sorted(frame.columns, key=names.__contains__)]


def train_positions(run: Run, rows: Array) -> Array:
    """Where the input's row numbers `rows` lie along `train_row`."""
    numbers = run.keep("train_row", lambda: run.read("train_row"))
    return rows if numbers[-1] == len(numbers) - 1 else np.searchsorted(numbers, rows)


# JOINED Class names and identifiers as columns of a table, in which no name is padded to the length of the longest.


PIECE = 1 << 23
"""Bytes of fixed-width text that are read at a time."""


def read_names(run: Run, variable: str) -> Any:
    """A vector such as `class_name`, `id` or `train_id`, to be indexed by positions.

    Text comes as a pandas array of strings, whichever way it is stored. Numbers come as a NumPy array.
    """
    if not run.has(variable) or (stored := run.result.variables[variable]).dtype.kind not in "UOT" or stored.ndim != 1:
        return run.read(variable)

    def read() -> Any:
        step = max(1, PIECE // stored.dtype.itemsize)
        parts = (stored[start : start + step] for start in range(0, max(1, len(stored)), step))
        pieces = (run.loaded(part).values.astype(object) for part in parts)
        return pd.concat([pd.Series(piece, dtype="str") for piece in pieces]).array

    return run.keep(("names", variable), read)
