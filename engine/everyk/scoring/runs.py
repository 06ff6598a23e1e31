"""A study's result as tables read it: checked, named, narrowed to some k, and read a block at a time.

Every public table turns its argument into `Run`s with `as_runs`, and stacks their rows with `gather_table`.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import EverykError, option, suggest
from everyk.options.studies import Near, Nearness, Scored, k_list
from everyk.registry import study_named
from everyk.schema import APPROXIMATE_NOTE, kind_of, source_of_rows
from everyk.scoring.scores import SCORES
from everyk.store.legacy import settings_of, upgrade_result
from everyk.text import TEXT
from everyk.voting.counts import TemporalCounts, class_sizes, summable

CELLS = 1 << 21
"""The number of values of one variable that are worked on at once."""
CACHED_BYTES = 1 << 24
"""A variable of up to this size is read from its store only once. A larger one is if it fits in `Run.room`."""
TEXT_BYTES = 1 << 23
"""The bytes of fixed-width text that are read at a time."""
NO_CLASSES = "A neighbour graph has no classes: sweep it first, with `everyk sweep GRAPH --labels FILE`."

T = TypeVar("T")
P = ParamSpec("P")

log = logging.getLogger("everyk")


class NotApplicable(EverykError):
    """A table does not apply to a result. Among several results, that one is skipped."""


class Run:
    """One result, with the reader's choice of k, score, positive class and distance for near copies.

    Tables that are given the same Run share what it has read and worked out.
    """

    room = 0
    """The bytes that may be spent, in all, on caching what is larger than `CACHED_BYTES`."""

    def __init__(
        self, result: xr.Dataset, k: Any = None, score: str | None = None, positive: Any = None, near: Any = None
    ) -> None:
        self.kind, result = kind_of(result), upgrade_result(result)
        self.settings = settings_of(result)
        self.dataset, self.study = str(result.attrs["dataset"]), str(result.attrs["study"])
        self.result, self.evaluation = result, str(result.attrs["evaluation"])
        self._cache: dict[Hashable, Any] = {}
        self._large: dict[Hashable, int] = {}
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

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what is cached under `key`, and call `compute` for it the first time."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]  # type: ignore[no-any-return]

    def has_room(self, key: Hashable, size: int) -> bool:
        """Say whether so many bytes may be cached under `key`. The first to ask get the `room`."""
        if CACHED_BYTES < size <= self.room - sum(self._large.values()):
            self._large[key] = size
        return size <= CACHED_BYTES or key in self._large

    def has(self, name: str) -> bool:
        return name in self.result.variables

    def read(self, name: str, **where: Any) -> Array:
        """Return a variable, or its part at the slices or positions `where`, with the schema's dimensions in order."""
        variable = self._variable(name, where).isel(where, missing_dims="ignore").compute()
        return np.asarray(variable.set_dims(study_named(self.kind).variables[name].dims).values)  # type: ignore[no-untyped-call]

    def blocks(self, *names: str, **where: Any) -> Iterator[tuple[slice, list[Array]]]:
        """Yield slices of the examples, each with its part of the variables `names`.

        The slices do not depend on how a store is chunked, so sums over them come out the same, bit for bit.
        """
        first = self._variable(names[0], where)
        sizes = {str(dim): n for dim, n in first.sizes.items() if dim != "example"}
        width = math.prod([np.arange(n)[where.get(dim, ...)].size for dim, n in sizes.items()])
        step, n = max(1, CELLS // max(1, width)), self.examples
        # Each read covers at least a chunk, which would otherwise be decompressed once for each block.
        span = step * math.ceil(max(first.chunksizes.get("example", (1,))) / step)
        axes = [study_named(self.kind).variables[name].dims.index("example") for name in names]
        for start in range(0, n, span):
            arrays = [self.read(name, example=slice(start, start + span), **where) for name in names]
            for at in range(0, min(span, n - start), step):
                cuts = [(*[slice(None)] * axis, slice(at, at + step)) for axis in axes]
                yield slice(start + at, min(start + at + step, n)), [a[c] for a, c in zip(arrays, cuts, strict=True)]

    @property
    def target_kind(self) -> str:
        """What is known of each example: `classes`, `numbers` or `none`."""
        if study_named(self.kind).target == "none" or self.settings.get("task") == "none":
            return "none"
        return "numbers" if self.settings.get("task") == "regression" else "classes"

    @property
    def labelled(self) -> bool:
        """Whether the examples have classes or numbers."""
        return self.target_kind != "none"

    @property
    def scored(self) -> bool:
        """Whether the study has candidates that a score can rank."""
        return issubclass(study_named(self.kind).options, Scored)

    @cached_property
    def variant(self) -> str:
        """The name of a sort of run that its study ranks and reports apart, such as `regression`. Usually empty."""
        tables = study_named(self.kind).part("tables")
        return str(tables.variant(self)) if hasattr(tables, "variant") else ""

    @property
    def remedy(self) -> str:
        """A sentence to end a refusal with, if the result has no classes."""
        return "" if self.labelled else f" {NO_CLASSES}"

    @cached_property
    def examples(self) -> int:
        """The number of examples."""
        if not (count := self.result.sizes.get("example", 1)):
            raise EverykError(f"This selection of {self.dataset} has no examples. Select some.")
        return count

    @cached_property
    def counted(self) -> Array:
        """Whether each example counts in the scores. Those whose copies voted for them do not."""
        return self.read("counted") if self.has("counted") else np.ones(self.examples, bool)

    @cached_property
    def weight(self) -> Array | None:
        """Each example's weight in the scores, if they have any."""
        return summable(self.read("sample_weight")) if self.has("sample_weight") else None

    @cached_property
    def train_weight(self) -> Array | None:
        return self.read("train_weight") if self.has("train_weight") else None

    def weight_at(self, at: Array | slice) -> Array | None:
        return None if self.weight is None else self.weight[at]

    @property
    def unweighted_note(self) -> str:
        """A sentence to end a note with, for what ignores the rows' weights. It is empty if they have none."""
        return " Each row counts once here, whatever its weight." * self.has("train_weight")

    def groups(self, prefix: str = "") -> Array | None:
        """Return the sets of examples that did not vote for each other: groups, joined with any clusters of copies."""
        return next((self.read(prefix + name) for name in ("apart", "group") if self.has(prefix + name)), None)

    @cached_property
    def label(self) -> Array:
        """Each example's class, as a position in `classes`."""
        if not self.labelled:
            raise NotApplicable(NO_CLASSES)
        if self.target_kind != "classes":
            raise _wrong_target(self, "This")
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
        """Each training row's label, or in regression its target."""
        return self.read(f"train_{self.truth_name}")

    @cached_property
    def classes(self) -> Array:
        """The names of the classes. A regression has none."""
        return np.empty(0, str) if self.target_kind == "numbers" else self.read("class_name")

    @cached_property
    def sizes(self) -> Array:
        """The number of examples of each class."""
        return np.bincount(self.label, minlength=len(self.classes))

    @cached_property
    def positive(self) -> int | None:
        """The position of the positive class: the one that was named, or else the rarer of two.

        Rarity is judged among the training rows where the result has them, since a test set may be balanced.
        """
        names = [str(name) for name in self.classes.tolist()]
        if not names:
            return None
        if self._positive is None:
            sizes = (
                class_sizes(self.read("train_label"), self.train_weight, 2) if self.has("train_label") else self.sizes
            )
            return int(sizes[1] <= sizes[0]) if len(names) == 2 else None
        if self._positive not in names:
            raise EverykError(
                f"positive: {self.dataset} has no class {self._positive!r}. {suggest(self._positive, names)}"
            )
        return names.index(self._positive)

    @cached_property
    def k(self) -> Array:
        """A sweep's values of k, in rising order."""
        if not len(k := self.read("k")):
            raise NotApplicable(
                f"The sweep of {self.dataset} has none of those values of k. Choose among those it ran."
            )
        return k

    @cached_property
    def rules(self) -> Array:
        return self.read("rule")

    def rule_at(self, rule: str | None) -> int:
        """Return the position of a rule in `rules`. None stands for the first."""
        if rule is None:
            return 0
        rules: list[str] = self.rules.tolist()
        if rule not in rules:
            raise EverykError(f"rule: the sweep of {self.dataset} has no rule {rule!r}. {suggest(str(rule), rules)}")
        return rules.index(rule)

    def near_or(self, default: Near) -> Near:
        """Return the distance within which rows count as copies: the reader's choice, or else `default`."""
        return default if self.near is None else self.near

    def _variable(self, name: str, where: Mapping[str, Any]) -> xr.Variable:
        if not self.has(name) and "applied" in self.result.attrs and not self.has("distance"):
            raise EverykError(
                f"This cleaning of {self.dataset} only applied decisions, so it has no neighbours. For its tables, "
                f"clean without {option('decisions')}."
            )
        if not self.has(name):
            raise EverykError(f"This result of {self.dataset} lacks the variable {name!r}. Pass the whole Dataset.")
        variable, key = self.result.variables[name].to_base_variable(), ("variable", name)
        if "k" in where and "rule" in where and key not in self._cache and variable.nbytes > CACHED_BYTES:
            return variable  # Some k under one rule are too small a part to spend the room on the whole.
        return self.cached(key, variable.compute) if self.has_room(key, variable.nbytes) else variable


Named = Mapping[Any, xr.Dataset | Iterable[xr.Dataset]]
"""Maps each run's name to its result, or to its results on several data sets."""
Results = xr.Dataset | Run | Iterable[xr.Dataset | Run] | Named


def once_per_run(compute: Callable[Concatenate[Run, P], T]) -> Callable[Concatenate[Run, P], T]:
    """Cache a function's value in the run that is its first argument. Callers must not change that value."""

    @wraps(compute)
    def cached(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run.cached((compute, *args, *kwargs.items()), lambda: compute(run, *args, **kwargs))

    return cached


def as_runs(
    results: Results, k: Any = None, score: str | None = None, positive: Any = None, near: Any = None
) -> list[Run]:
    """Return a Run for each result. Runs with the same data set and study are renamed by their differing settings."""
    if not (given := flatten_results(results)):
        raise EverykError("There are no results. Pass a Dataset from a study or from open_store, or several.")
    runs = [each if isinstance(each, Run) else Run(each, k, score, positive, near) for each in given]
    for run, each in zip(runs, given, strict=True):
        if run is not each and run.settings.get("recall"):
            log.info("%s", APPROXIMATE_NOTE.format(run.settings["recall"]), extra={"dataset": run.dataset})
    score = score and Scored.parse({"score": score}).score
    if score is not None and any(run.target_kind == SCORES[score].target for run in runs):
        for run in runs:  # Among classes and numbers together, a score is meant for those that it fits.
            run.score = run.score if run.target_kind == SCORES[score].target else run.settings.get("score", run.score)
    for namesakes in group_runs(runs, lambda run: (run.kind, run.dataset, run.study)).values():
        if len(namesakes) > 1:
            settings = differing_settings(namesakes)
            names = [f"{run.study} {text}".strip() for run, text in zip(namesakes, settings, strict=True)]
            for run, name in zip(namesakes, number_repeats(names), strict=True):
                run.study = name
    return runs


def only_run(results: Results, kinds: str, purpose: str) -> Run:
    """Return the one run in `results`, which must be of `kinds`, as in `sweep or bag`. An error names the `purpose`."""
    run, *others = as_runs(results)
    if others or run.kind not in kinds.split(" or "):
        wanted = " or ".join(study_named(kind).noun for kind in kinds.split(" or "))
        given = f"{len(others) + 1} results" if others else f"that of {run.kind}"
        remedy = run.remedy if run.remedy and not others else f" Pass one {wanted}'s result or store."
        raise EverykError(f"{purpose} needs the result of one {wanted}, not {given}.{remedy}")
    return run


def gather_table(
    runs: list[Run],
    kinds: str,
    rows: Callable[[Run], Iterable[dict[str, Any]]],
    targets: Collection[str] = ("classes", "none"),
) -> pd.DataFrame:
    """Stack the rows of the runs that a table applies to, or raise `NotApplicable` if there is no such run.

    `kinds` names the studies that it applies to, as in `sweep or bag`, and `targets` the values of `target_kind`.
    `rows` yields one run's rows in batches, each of which maps the columns' names to their values.
    """
    remedy = runs[0].remedy or " Choose another table or store."
    refusal = NotApplicable(f"This table needs the result of {kinds}, not of {runs[0].kind}.{remedy}")
    frames = []
    for run in runs:
        if run.kind not in kinds.split(" or "):
            continue
        try:
            if run.target_kind not in targets:
                raise _wrong_target(run, "This table")
            frames += [pd.DataFrame({"dataset": run.dataset, **batch, "study": run.study}) for batch in rows(run)]
        except NotApplicable as error:
            refusal = error
    if not frames:
        raise refusal
    return pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]


def _wrong_target(run: Run, subject: str) -> NotApplicable:
    if run.target_kind == "numbers":
        needed, actual, table = "classes", "is a regression", "error"
    else:
        needed, actual, table = "a regression", "has classes", "accuracy"
    return NotApplicable(f"{subject} is for {needed}, and {run.dataset} {actual}. Its scores are in the table {table}.")


def flatten_results(results: Any) -> list[Any]:
    """Return the results in a list. The keys of a mapping become the names of their studies."""
    if isinstance(results, xr.Dataset | xr.DataArray | pd.DataFrame | str) or not isinstance(results, Iterable):
        return [results]
    if not isinstance(results, Mapping):
        return list(results)
    named = [(str(name), result) for name, part in results.items() for result in flatten_results(part)]
    return [result.assign_attrs(study=name) if isinstance(result, xr.Dataset) else result for name, result in named]


def group_runs(runs: Iterable[Run], key: Callable[[Run], T]) -> dict[T, list[Run]]:
    """Group runs by a key, in order of first appearance."""
    groups: dict[T, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def number_repeats(names: Sequence[str]) -> list[str]:
    """Return `names`, with `#1`, `#2` and so on after those that repeat."""
    count = Counter(names)
    return [f"{name} #{names[: at + 1].count(name)}" if count[name] > 1 else name for at, name in enumerate(names)]


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """Return, for each run, its values of the settings in which the runs differ, such as `metric=manhattan`.

    These serve as names, so the score and the lists that a run tries out, such as its k, are left out. Where several
    settings differ, so is a value that most runs share, and a run that has only such values is called `base`.
    """
    groups = [source_of_rows(run.result).get("group", "given") if run.has("group") else None for run in runs]
    settings = [
        {"evaluation": run.evaluation, "group": group} | run.settings for run, group in zip(runs, groups, strict=True)
    ]
    names = [
        name
        for name in dict.fromkeys(name for each in settings for name in each)
        if name not in ("k", "rules", "own_rules", "predictors", "sizes", "features", *Scored.model_fields)
        and len({str(each[name]) for each in settings if name in each}) > 1
    ]
    words = [[f"{name}={each[name]}" for name in names if each.get(name) is not None] for each in settings]
    counts = Counter(word for each in words for word in each)
    usual = {word for word in counts if counts[word] > len(runs) / 2 and len(names) > 1}
    return [" ".join(word for word in each if word not in usual) or "base" * bool(usual) for each in words]


def read_names(run: Run, variable: str) -> Any:
    """Read a vector such as `class_name`, `id` or `train_id`, to be indexed by positions.

    Text comes as a pandas array of strings, in which no name is padded to the length of the longest. Numbers come as
    a NumPy array.
    """
    stored = run.result.variables.get(variable)
    if stored is None or stored.dtype.kind not in "UOT" or stored.ndim != 1:
        return run.read(variable)

    def read() -> Any:
        step = max(1, TEXT_BYTES // stored.dtype.itemsize)
        parts = (stored[start : start + step] for start in range(0, max(1, len(stored)), step))
        pieces = (part.values.astype(object) for part in parts)
        return pd.concat([pd.Series(piece, dtype=TEXT) for piece in pieces]).array

    return run.cached(("names", variable), read)


def train_positions(run: Run, rows: Array) -> Array:
    """Return where the input's row numbers `rows` lie along `train_row`."""
    numbers = run.cached("train_row", lambda: run.read("train_row"))
    return rows if numbers[-1] == len(numbers) - 1 else np.searchsorted(numbers, rows)


def count_earlier_rows(run: Run, train_code: Array, code: Array) -> Array:
    """Count the earlier rows that may vote for each example of a temporal run and have its `code`, such as a class."""
    train_group = run.groups("train_")
    group = None if train_group is None else run.groups()
    earlier = TemporalCounts.of(
        train_code, run.read("train_time"), train_group, int(max(train_code.max(), code.max())) + 1
    )
    return earlier.count(code, run.read("time"), group)
