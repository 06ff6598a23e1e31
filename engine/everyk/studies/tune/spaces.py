"""What a tuning tries. A space is a scale, a treatment of gaps, a metric and a weighting of the columns."""

from typing import NamedTuple

import numpy as np

from everyk.errors import EverykError
from everyk.metrics.metric import metric_named
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.validation import columns_named, validate
from everyk.studies.tune import Tune
from everyk.studies.tune.weightings import MAX_LEARNT_COLUMNS, weighting_names

K = (1, 2, 3, 5, 7, 10, 14, 20, 28, 40, 56)
SCALES = ("minmax", "rank", "standard")
METRICS = ("euclidean", "manhattan")
LEAVING_OUT = 3e12
"""`leave_out=auto` stops short of about this many differences."""


class Space(NamedTuple):
    scale: str
    missing: str
    metric: str
    weighting: str


def resolved(data: StudyData, settings: Tune) -> Tune:
    """The settings with all that was left to the data decided. Refuses those that do not suit it."""
    train, given, own = data.train, settings.model_fields_set, metric_named(settings.metric)
    if not own.takes_weights:
        raise EverykError(f"{settings.metric} has no scale and no weights to tune. Use sweep, for k and the rule.")
    for one, several in (("scale", settings.scales), ("metric", settings.metrics)):
        if one in given and several and getattr(settings, one) not in (*several, "auto"):
            raise EverykError(f"Give --{one} to fix the {one}, or --{one}s to try several, not both.")
    settings = settings.model_copy(update={"class_weight": "balanced" if settings.balances else "none"})
    fixes_scale = settings.scale != "auto" or settings.missing == "max" or not train.columns.numeric
    scales = settings.scales or ((data.scale,) if fixes_scale else tuple(dict.fromkeys((data.scale, *SCALES))))
    is_embedding = not train.columns.tabular and not train.columns.nominal and data.d > MAX_LEARNT_COLUMNS // 2
    usual = (*METRICS, *["cosine"] * (is_embedding and settings.missing != "max"))
    metrics = settings.metrics or ((settings.metric,) if "metric" in given else usual)
    angles = [name for name in metrics if metric_named(name).unit_rows]
    if angles and train.columns.nominal:
        raise EverykError(f"metrics: {angles[0]} takes numeric columns only, and {train.name} has nominal ones.")
    if settings.missing == "max" and (angles or scales != ("minmax",)):
        raise EverykError("missing=max needs the scale minmax, and metrics other than cosine or correlation.")
    return validate(settings, train, data.columns).model_copy(update={"scales": scales, "metrics": metrics})


def spaces_of(data: StudyData, settings: Tune) -> tuple[Space, ...]:
    """Of resolved settings. A gap is also tried as a category, if any nominal column has one."""
    assert settings.scales and settings.metrics
    has_gaps = (data.profiles[0].extent.present[data.metric_options.n_numeric :] < len(data.train)).any()
    missing = (settings.missing, *["category"] * bool(has_gaps and settings.missing == "impute"))
    spaces = (
        Space(own.scale or scale, missing[0] if own.skips_missing else gaps, metric, weighting)
        for gaps in missing
        for scale in settings.scales
        for metric, own in zip(settings.metrics, map(metric_named, settings.metrics), strict=True)
        for weighting in weighting_names(data.columns)
    )
    return tuple(dict.fromkeys(spaces))


def left_out(data: StudyData, settings: Tune) -> dict[str, list[int]]:
    """The features to do without, one at a time, each with its columns of the matrix."""
    train, asked = data.train, settings.leave_out
    if asked == ("none",):
        return {}
    counts = np.array(data.metric_options.weights or np.ones(data.d)) > 0
    names = asked if asked not in (("auto",), ("all",)) else train.columns.kinds or train.columns.names
    found = {
        name: at for name, at in columns_named(train, names, "leave_out").items() if 0 < counts[at].sum() < counts.sum()
    }
    if asked == ("auto",) and (len(found) > MAX_LEARNT_COLUMNS or len(found) * len(train) ** 2 * data.d > LEAVING_OUT):
        data.note(f"Leaving out each of the {len(found):,} columns would take long. --leave-out names some, or all.")
        return {}
    return found
