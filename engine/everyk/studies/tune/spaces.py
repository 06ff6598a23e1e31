"""What a tuning tries. A space is a scale, a treatment of missing values, a metric and a weighting of the columns."""

from typing import NamedTuple

import numpy as np

from everyk.errors import EverykError, option
from everyk.metrics.distances import metric_named
from everyk.studies.base.data import StudyData
from everyk.studies.base.validation import columns_named, validate
from everyk.studies.tune import Tune
from everyk.studies.tune.weightings import MAX_LEARNT_COLUMNS, weighting_names

K = (1, 2, 3, 5, 7, 10, 14, 20, 28, 40, 56)
SCALES = ("minmax", "rank", "standard")
METRICS = ("euclidean", "manhattan")
MOST_LEFT_OUT = 3e12
"""`leave_out=auto` leaves out no column if that would take more than about this many differences."""


class Space(NamedTuple):
    scale: str
    missing: str
    metric: str
    weighting: str


def resolve_tuning(data: StudyData, settings: Tune) -> Tune:
    """Check the settings against the data, and fill in the scales, metrics and class weights that were left open."""
    train, given = data.train, settings.model_fields_set
    if not metric_named(settings.metric).takes_weights:
        raise EverykError(f"{settings.metric} has no scale and no weights to tune. Use sweep, for k and the rule.")
    for one, several in (("scale", settings.scales), ("metric", settings.metrics)):
        if one in given and several and getattr(settings, one) not in (*several, "auto"):
            raise EverykError(f"Give {option(one)} to fix the {one}, or {option(one + 's')} to try several, not both.")
    settings = settings.model_copy(update={"class_weight": "balanced" if settings.balances else "none"})
    fixes_scale = settings.scale != "auto" or settings.missing == "max" or not train.columns.numeric
    scales = settings.scales or ((data.scale,) if fixes_scale else tuple(dict.fromkeys((data.scale, *SCALES))))
    is_embedding = not train.columns.tabular and not train.columns.nominal and data.d > MAX_LEARNT_COLUMNS // 2
    usual = (*METRICS, "cosine") if is_embedding and settings.missing != "max" else METRICS
    metrics = settings.metrics or ((settings.metric,) if "metric" in given else usual)
    angular = [name for name in metrics if metric_named(name).unit_rows]
    if angular and train.columns.nominal:
        raise EverykError(f"metrics: {angular[0]} takes numeric columns only, and {train.name} has nominal ones.")
    if settings.missing == "max" and (angular or scales != ("minmax",)):
        raise EverykError("missing=max needs the scale minmax, and metrics other than cosine or correlation.")
    return validate(settings, train, data.columns).model_copy(update={"scales": scales, "metrics": metrics})


def list_spaces(data: StudyData, settings: Tune) -> tuple[Space, ...]:
    """Return the spaces of resolved settings. Missing values in nominal columns are also tried as a category."""
    assert settings.scales and settings.metrics
    present = data.profiles[0].extent.present[data.metric_options.n_numeric :]
    tries_category = settings.missing == "impute" and (present < len(data.train)).any()
    spaces = (
        Space(definition.scale or scale, settings.missing if definition.skips_missing else missing, metric, weighting)
        for missing in (("impute", "category") if tries_category else (settings.missing,))
        for scale in settings.scales
        for metric, definition in zip(settings.metrics, map(metric_named, settings.metrics), strict=True)
        for weighting in weighting_names(data.columns)
    )
    return tuple(dict.fromkeys(spaces))


def features_to_leave_out(data: StudyData, settings: Tune) -> dict[str, list[int]]:
    """Return the features to do without, one at a time, each with its columns of the matrix."""
    train, wanted = data.train, settings.leave_out
    if wanted == ("none",):
        return {}
    counts = np.array(data.metric_options.weights or np.ones(data.d)) > 0
    names = (train.columns.kinds or train.columns.names) if wanted in (("auto",), ("all",)) else wanted
    named = columns_named(train, names, "leave_out")
    features = {name: columns for name, columns in named.items() if 0 < counts[columns].sum() < counts.sum()}
    if wanted == ("auto",) and (
        len(features) > MAX_LEARNT_COLUMNS or len(features) * len(train) ** 2 * data.d > MOST_LEFT_OUT
    ):
        data.note(
            f"Leaving out each of the {len(features):,} columns would take long. {option('leave_out')} names some, "
            "or all."
        )
        return {}
    return features
