"""What a user who asks for a GPU should know of this search."""

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends import backends_for
from everyk.search.backends.halves import too_close


def device_note(metric: FittedMetric, sampled: Array, device: str) -> str:
    """Why the CPU will do all or much of the search; or an empty string."""
    if not any(each.on_gpu and each.serves(metric) for each in backends_for(metric)):
        return (
            "The CPU searches. A GPU serves the metrics euclidean, cosine and correlation, on dense rows of numbers "
            "without gaps."
        )
    if device == "cuda" and too_close(metric, metric.points(sampled)):
        return (
            "Many rows lie too close together for half precision, given their distance from the rest. The CPU will "
            "search for those again, so --device 'cpu' may be faster."
        )
    return ""
