"""One small run of each study on awkward data, for tests that compare ways of running it."""

import numpy as np
import pandas as pd
import xarray as xr

import everyk
from everyk.execution.run import execute
from everyk.options.running import Running
from everyk.registry import KINDS, all_studies
from everyk.studies.base.request import Request

_CHOSEN = {
    "sweep": {"k": "1-9", "folds": 3, "rules": "majority,dudani"},
    "bag": {"sizes": "20,50%", "repeats": 2, "replicas": 9, "keep": 5, "subspace": "half"},
    "local-k": {"k": "1-9:2", "folds": 3, "predictors": "linear,c45,local,enemy"},
    "tune": {"scales": "rank", "metrics": "manhattan", "folds": 2, "k": "1,3,7", "peers": "linear"},
    "neighbours": {"k": 9},
    "value": {"k": "1,4", "folds": 3},
}
OPTIONS = {kind: _CHOSEN.get(kind, {}) for kind in KINDS}
"""For every study in the registry, so that the tests which go through these pick up a new one."""
FUNCTIONS = {study.kind: getattr(everyk, study.name) for study in all_studies()}


def table(rows=600, seed=0):
    """Ties, gaps, a nominal column, identifiers and a row without a label."""
    rng = np.random.default_rng(seed)
    label = rng.integers(3, size=rows)
    frame = pd.DataFrame((rng.normal(size=(rows, 3)) + label[:, None]).round(1), columns=list("abc"))
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    frame["colour"] = rng.choice(["red", "green", "blue"], rows)
    frame["class"] = np.array(["ant", "bee", "cricket"])[label]
    frame.loc[5, "class"] = None
    return frame


def run(kind, data, out=None, progress=None, options=None, **running):
    study = Request(kind, data, OPTIONS[kind] if options is None else options).ready()
    return execute([(study, out)], Running.parse(running), progress)[0]


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def assert_same(ours, theirs):
    xr.testing.assert_equal(ours.compute(scheduler="threads"), theirs.compute(scheduler="threads"))
    assert ours.attrs["input_hash"] == theirs.attrs["input_hash"]


def chunk_times(store):
    """When each finished piece of work in a store was written."""
    found = [
        path
        for name in ("correct/c/**/*", "estimate/c/**/*", "tied/c/*", "_work/steps/*.arrays")
        for path in store.glob(name)
    ]
    return {path: path.stat().st_mtime_ns for path in found if path.is_file() and path.suffix != ".partial"}
