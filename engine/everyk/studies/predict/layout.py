"""The format of a saved model: which attribute or array holds each field of a `Model`.

`docs/reference/store.md` describes it for users, and every later release must read it. So the stored names, on the left
of each table here, never change when the fields on the right do. Every field of a model must be in a table, or be named
as unsaved. `store/models.py` writes and reads the files.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from everyk import __version__
from everyk.arrays import Array, Matrix, SparseRows
from everyk.data.cells import DetectedFormats
from everyk.data.examples import Columns, Examples, NumberedColumns
from everyk.data.growing import with_room
from everyk.data.inputs import InputFormat
from everyk.data.labels import text_array
from everyk.data.matrices import Streamed
from everyk.data.notation import Notation
from everyk.errors import EverykError, redact_url
from everyk.metrics import fitted
from everyk.metrics.sparse import SparseMetric, SparseOptions
from everyk.metrics.transform import Ranks
from everyk.options import Location, Options
from everyk.options.choices import CustomRule
from everyk.options.reading import Reading
from everyk.store.legacy import upgrade_settings
from everyk.store.models import Series, StoredModel, Variable, read_model, write_model
from everyk.store.paths import StorePath
from everyk.studies.predict.model import Member, Model
from everyk.studies.sweep import ClassWeighted, Sweep
from everyk.voting.calibration import Calibration
from everyk.voting.conformal import ClassSets, Intervals, Novelty
from everyk.voting.cutoffs import Cutoff

AnyOptions = TypeVar("AnyOptions", bound=Options)


class Saved(NamedTuple):
    """All that a model's store holds."""

    model: Model
    estimator: Mapping[str, Any]
    """What only an estimator needs, such as its parameters, as plain data."""
    digest: str


def save_model(
    model: Model, estimator: Mapping[str, Any], location: Location, overwrite: bool, own: Collection[str] = ()
) -> str:
    """Write a model, and return its digest. One with a digest in `own` may be replaced without `overwrite`."""
    if any(isinstance(member.rule, CustomRule) for member in model.members):
        raise EverykError("The rule is a function, and a saved model holds no code. Use a rule that has a name.")
    train, arrays = model.train, _Arrays({})
    attrs = {
        "kind": "model",
        "everyk_version": __version__,
        "task": "regression" if train.is_regression else "classification",
        "data": _DATA.pack(train, arrays),
        "members": [_pack_member(member, arrays.under(f"member{at}")) for at, member in enumerate(model.members)],
        "learnt": {name: _LEARNT[name].pack(each, arrays.under(name)) for name, each in model.learnt.items()},
        **_MODEL.pack(model, arrays),
        "estimator": dict(estimator),
    }
    fit = {
        name: Variable(tuple(f"{name}_{axis}" for axis in range(values.ndim)), values)
        for name, values in arrays.by_name.items()
    }
    series = {
        "features": Series(len(train), partial(_features, train.values)),
        "rows": Series(len(train), partial(_rows, train)),
        "fit": Series(1, lambda start, stop: fit),
    }
    return write_model(StorePath.at(location), attrs, series, overwrite, own)


def load_model(location: Location, memory: int) -> Saved:
    """Read a model, and check all of it. Dense features of more than `memory` bytes stay in the store."""

    def load(stored: StoredModel) -> Saved:
        attrs, arrays = stored.attrs, _Arrays({name: stored.read("fit", name) for name in stored.names("fit")})
        train = _DATA.unpack(attrs["data"], arrays, **_read_rows(stored), values=None)
        train = replace(train, values=_read_features(stored, len(train.columns.names), memory))
        members = tuple(_unpack_member(each, arrays.under(f"member{at}")) for at, each in enumerate(attrs["members"]))
        learnt = {name: _LEARNT[name].unpack(each, arrays.under(name)) for name, each in attrs["learnt"].items()}
        model = _MODEL.unpack(attrs, arrays, train=train, members=members, learnt=learnt)
        return Saved(model, attrs["estimator"], stored.digest)

    return read_model(StorePath.at(location), load)


# The series `features` and `rows`


def _features(values: Matrix, start: int, stop: int) -> dict[str, Variable]:
    if not isinstance(values, SparseRows):
        shape = (stop - start, values.shape[1])
        lazy = Streamed(shape, values.dtype, lambda first, last: values[start + first : start + last])
        return {"features": Variable(("row", "column"), lazy)}
    rows = values[start:stop]
    return {
        "entry_count": Variable(("row",), rows.lengths),
        "entry_column": Variable(("entry",), rows.column),
        "entry_value": Variable(("entry",), rows.value),
    }


def _read_features(stored: StoredModel, width: int, memory: int) -> Matrix:
    read = partial(stored.read, "features", empty=with_room)
    if "features" not in stored.names("features"):
        return SparseRows(np.append(0, read("entry_count").cumsum()), read("entry_column"), read("entry_value"), width)
    shape, dtype = stored.describe("features", "features")
    if shape[0] * width * dtype.itemsize <= memory:
        return read("features")
    stored.check()
    return Streamed(shape, dtype, partial(stored.read, "features", "features"))


def _rows(train: Examples, start: int, stop: int) -> dict[str, Variable]:
    """A regression keeps each row's own target. Its position among all targets would move with every addition."""
    label = train.label[start:stop]
    arrays = {"number": train.row[start:stop].astype(np.int64)}
    arrays |= {"label": label} if train.numbers is None else {"target": train.numbers[label]}
    arrays |= {role: values[start:stop] for role, values in train.roles.items()}
    return {name: Variable(("row", f"{name}_column")[: values.ndim], values) for name, values in arrays.items()}


def _read_rows(stored: StoredModel) -> dict[str, Any]:
    roles = {name: _as_held(stored.read("rows", name)) for name in stored.names("rows")}
    row, numbers = roles.pop("number"), None
    if "target" in roles:
        numbers, label = np.unique(roles.pop("target"), return_inverse=True)
    else:
        label = roles.pop("label")
    return {"row": row, "label": label.astype(np.int32, copy=False), "numbers": numbers, "roles": roles}


def _as_held(values: Array) -> Array:
    """Return stored text in the form that `Examples` hold."""
    return text_array(values.tolist()) if values.dtype.kind == "O" else values


# The attributes, and the series `fit`


class _Arrays(NamedTuple):
    """The arrays of the series `fit`, and the start of the names of those that belong to one object."""

    by_name: dict[str, Array]
    prefix: str = ""

    def under(self, name: str) -> "_Arrays":
        return _Arrays(self.by_name, f"{self.prefix}{name}_")


class _As(NamedTuple):
    """A field that is converted to be stored. None stays None."""

    field: str
    pack: Callable[[Any], Any]
    unpack: Callable[[Any], Any]


class _Within(NamedTuple):
    """A field that is a record itself, or None."""

    field: str
    record: "_Record"


class _Record(NamedTuple):
    """How a dataclass is stored: its arrays in the series `fit`, and its other fields in a JSON object."""

    kind: type
    fields: Mapping[str, str | _As | _Within]
    """Its fields, by their stored names."""
    elsewhere: tuple[str, ...] = ()
    """The fields that are stored by other code, or not at all."""

    def pack(self, value: Any, arrays: _Arrays) -> dict[str, Any]:
        attrs = {}
        for name, field in self.fields.items():
            each = getattr(value, field if isinstance(field, str) else field.field)
            if each is not None and not isinstance(field, str):
                each = field.pack(each) if isinstance(field, _As) else field.record.pack(each, arrays.under(name))
            if isinstance(each, np.ndarray):
                arrays.by_name[arrays.prefix + name] = each
            else:
                attrs[name] = each.item() if isinstance(each, np.generic) else each
        return attrs

    def unpack(self, attrs: Mapping[str, Any], arrays: _Arrays, **given: Any) -> Any:
        for name, field in self.fields.items():
            each: Any = attrs[name] if name in attrs else arrays.by_name[arrays.prefix + name]
            if each is not None and not isinstance(field, str):
                each = field.unpack(each) if isinstance(field, _As) else field.record.unpack(each, arrays.under(name))
            given[field if isinstance(field, str) else field.field] = each
        return self.kind(**given)


def _listed(field: str) -> _As:
    return _As(field, list, tuple)


def _paired(field: str, value: Callable[[Any], Any] = lambda each: each) -> _As:
    """A mapping is stored as pairs, since JSON keeps neither the order of keys nor their types."""
    return _As(
        field,
        lambda mapping: [[key, value(each)] for key, each in mapping.items()],
        lambda pairs: {key: value(each) for key, each in pairs},
    )


def _redacted(value: Any) -> Any:
    """A role that came from a file can have that file's URL for its name."""
    return redact_url(value) if isinstance(value, str) else value


def _pack_options(options: Options) -> dict[str, Any]:
    return {name: _redacted(value) for name, value in options.model_dump(mode="json").items()}


def _unpack_options(kind: type[AnyOptions], stored: Mapping[str, Any]) -> AnyOptions:
    """They were checked when the model was fitted, and a later release's stricter checks must not refuse them."""
    values: dict[str, Any] = {name: tuple(each) if type(each) is list else each for name, each in stored.items()}
    return kind.model_construct(**values)


def _unpack_settings(stored: Mapping[str, Any]) -> Sweep:
    return _unpack_options(ClassWeighted if "by_class" in stored else Sweep, upgrade_settings("sweep", stored))


def _pack_names(names: Any) -> Any:
    if not isinstance(names, NumberedColumns):
        return list(names)
    return {"first": names.numbers.start, "count": len(names), "spans_files": names.spans_files}


def _unpack_names(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(stored)
    return NumberedColumns(range(stored["first"], stored["first"] + stored["count"]), stored["spans_files"])


def _pack_groups(groups: tuple[Array, ...]) -> Array:
    """Put a line with each one's position above some arrays, which are joined along their last axis."""
    return np.hstack([np.vstack([np.full(each.shape[-1], at), each]) for at, each in enumerate(groups)])


def _pack_ranks(ranks: tuple[Ranks, ...]) -> Array:
    return _pack_groups(tuple(map(np.array, ranks))) if ranks else np.empty((3, 0))


def _unpack_ranks(stored: Array) -> tuple[Ranks, ...]:
    columns = np.split(stored[1:], np.flatnonzero(np.diff(stored[0])) + 1, axis=1) if stored.size else []
    return tuple(Ranks(*each.copy()) for each in columns)


_COLUMNS = _Record(
    Columns,
    {
        "numeric": _As("numeric", _pack_names, _unpack_names),
        "categories": _paired("nominal", tuple),
        "have_units": "tabular",
        "kinds": _paired("kinds"),
        "omitted_categories": _As("omitted", lambda codes: [*map(int, codes)], tuple),
        "latest_years": _paired("latest_years", int),
        "missing_codes": _paired("missing_codes", lambda codes: tuple(map(float, codes))),
    },
)
_NOTATION = _Record(Notation, {"decimal": "decimal", "thousands": "thousands", "is_known": "is_known"})
_DETECTED = _Record(
    DetectedFormats,
    {
        "numbers": _Within("notation", _NOTATION),
        "date_formats": _paired("date_formats"),
        "latest_years": _paired("latest_years", int),
        "sep": "sep",
    },
)
_READING = _Record(
    InputFormat,
    {
        "options": _As("reading", _pack_options, partial(_unpack_options, Reading)),
        "kinds": _paired("kinds"),
        "roles": _paired("roles", _redacted),
        "detected": _Within("formats", _DETECTED),
        "is_array": "is_array",
        "has_target_column": "has_target_column",
    },
)
_DATA = _Record(
    Examples,
    {
        "name": _As("name", _redacted, str),
        "target": _As("target", _redacted, str),
        "class_name": _As("class_names", np.asarray, _as_held),
        "columns": _Within("columns", _COLUMNS),
        "reading": _Within("format", _READING),
        "roles": _paired("role_columns", _redacted),
        "rows_without_target": "unlabelled",
        "rows_without_role": "incomplete",
    },
    elsewhere=("values", "row", "label", "numbers", "roles", "notes", "warnings", "found_roles", "survey"),
)
_MODEL = _Record(Model, {"calibrates": "calibrates"}, elsewhere=("train", "members", "learnt", "derived"))
_LEARNT = {
    "calibration": _Record(Calibration, {"slopes": "slopes", "base": "base"}),
    "sets": _Record(ClassSets, {"thresholds": "thresholds"}),
    "intervals": _Record(Intervals, {"factor": "factor", "floor": "floor"}),
    "novelty": _Record(Novelty, {"distances": "distances", "fractions": "fractions"}),
    "cutoff": _Record(Cutoff, {"value": "value", "positive": "positive", "scores": "scores"}),
}

_TRANSFORM: dict[str, str | _As | _Within] = {
    "metric": "name",
    "width": "n_columns",
    "keeps_missing": "has_missing",
    "keeps_empty": "keeps_empty",
    "dtype": _As("dtype", lambda dtype: dtype.name, np.dtype),
    "gain": "gain",
    "factor": "weight",
    "least": "least",
    "centre": "centre",
    "fill": "fill",
    "rescale": _As("rescale", np.array, tuple),
    "ranks": _As("ranks", _pack_ranks, _unpack_ranks),
    "column_weight": "importance",
    "used_columns": "columns",
}
_SPARSE: dict[str, str | _As] = {
    "known_columns": "known",
    "scaled": "scaled",
    "numeric_columns": "numeric_columns",
    "mean_entries": "mean_entries",
    "most_entries": "most_entries",
    "largest_size": "largest_size",
    "signed_columns": _As(
        "signed_columns", _pack_groups, lambda pairs: tuple(pairs[1, pairs[0] == at] for at in (0, 1))
    ),
}
_PLAIN = _Record(fitted.FittedMetric, _TRANSFORM)
_TRANSFORMS = {
    "values": _PLAIN,
    "minkowski": _Record(fitted.Minkowski, _TRANSFORM | {"p": "p"}),
    "correlation": _Record(fitted.Correlation, _TRANSFORM),
    "bits": _Record(fitted.BitMetric, _TRANSFORM),
    "two values": _Record(
        fitted.TwoValuedHamming, _TRANSFORM | {"two_values": "values", "unpacked": _Within("unpacked", _PLAIN)}
    ),
    "distances": _Record(fitted.Precomputed, _TRANSFORM),
    "sparse": _Record(SparseMetric, _TRANSFORM | _SPARSE),
}
"""The record of each form that a transform takes."""
_FITTED_WITH = _Record(
    fitted.MetricOptions,
    {
        "metric": "metric",
        "p": "p",
        "scale": "scale",
        "missing": "missing",
        "weights": _As("weights", lambda weights: [*map(float, weights)], tuple),
        "numeric_columns": "n_numeric",
        "width": "n_columns",
        "has_missing": "has_missing",
        "fits_float32": "compact",
        "keeps_empty": "keeps_empty",
    },
    elsewhere=("copies",),
)
_MEMBER = _Record(
    Member,
    {
        "settings": _As("settings", _pack_options, _unpack_settings),
        "fitted_with": _Within("options", _FITTED_WITH),
        "fitted_rows": "fitted_rows",
        "counted_columns": "columns",
        "refuses_empty": "refuses_empty",
        "many_duplicates": "many_duplicates",
    },
    elsewhere=("metric",),
)


def _pack_member(member: Member, arrays: _Arrays) -> dict[str, Any]:
    form = {record.kind: form for form, record in _TRANSFORMS.items()}[type(member.metric)]
    return _MEMBER.pack(member, arrays) | {"transform": {"form": form} | _TRANSFORMS[form].pack(member.metric, arrays)}


def _unpack_member(attrs: Mapping[str, Any], arrays: _Arrays) -> Member:
    metric = _TRANSFORMS[attrs["transform"]["form"]].unpack(attrs["transform"], arrays)
    member: Member = _MEMBER.unpack(attrs, arrays, metric=metric)
    is_sparse = isinstance(metric, SparseMetric)
    return replace(member, options=SparseOptions(**vars(member.options))) if is_sparse else member
