"""Small random inputs full of ties, copies, gaps and offsets, in the forms of the package and of the reference."""

import math
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, reject, settings
from hypothesis import strategies as st

import everyk
from everyk import EverykError
from everyk.metrics.distances import metric_named
from everyk.options import choices
from everyk.voting.rules import RULES
from reference import Problem, Settings, rows_of

CLASS_RULES, NUMBER_RULES = ([name for name in RULES if each in RULES[name].targets] for each in ("classes", "numbers"))
NUMBERS = {
    "whole": lambda rng, n: rng.integers(1, 5, n).astype(float),
    "decimal": lambda rng, n: rng.integers(-4, 5, n) / 10 + 0.05,
    "smooth": lambda rng, n: rng.normal(size=n),
    "constant": lambda rng, n: np.full(n, 0.7),
    "offset": lambda rng, n: rng.integers(0, 6, n) + 1e9,
    "split": lambda rng, n: rng.integers(1, 4, n) + 1e4 * rng.integers(0, 2, n),
}


def seeded(examples):
    """Try so many examples, or the share of them that `conftest.py` sets for `make test`."""
    return settings(
        max_examples=math.ceil(examples * settings().max_examples / 100),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # The inputs are small already, and shrinking one takes minutes.
        report_multiple_bugs=False,
    )


@dataclass(frozen=True)
class Case:
    """The last `tested` rows are a test set."""

    X: pd.DataFrame | np.ndarray
    y: np.ndarray
    group: np.ndarray | None
    tested: int
    metric: dict

    @property
    def n(self):
        return len(self.y) - self.tested

    def run(self, study, **options):
        if study is not everyk.neighbours and study.__module__.startswith("everyk"):
            options = {"copies": "vote"} | options  # The reference lets copies vote.
        X, rules = self.X, options.get("rules") or [options.get("rule")]
        unused = {name for name, rule in (("temperature", "softmax"), ("threshold", "threshold")) if rule not in rules}
        options = {name: value for name, value in options.items() if name not in unused}
        if self.group is not None:
            X, options = pd.DataFrame(X).rename(columns=str).assign(patient=self.group), options | {"group": "patient"}
        test = (X[self.n :], self.y[self.n :]) if self.tested else None
        try:
            return study(X[: self.n], self.y[: self.n], **({"test": test} if test else {}), **self.metric, **options)
        except EverykError as error:
            # Scaling can move a row to the origin, where it has no angle.
            if "zero vector" in str(error) and self.metric["metric"] == "cosine" and self.may_vanish:
                reject()
            raise

    @property
    def may_vanish(self):
        return self.metric["scale"] != "none" or pd.isna(self.X).any(axis=None)

    def problem(self):
        names = sorted(set(self.y) - {None})
        rows, labels = rows_of(self.X), [None if name is None else names.index(name) for name in self.y]
        first, last = slice(self.n), slice(self.n, None)
        groups = [None if self.group is None else self.group[part].tolist() for part in (first, last)]
        test = Problem(rows[last], labels[last], groups[1]) if self.tested else None
        return Problem(rows[first], labels[first], groups[0], test)

    def settings(self, options):
        given = {f.name: options[f.name] for f in fields(Settings) if f.name in options}
        return Settings(**self.metric, **given, columns=self.X.shape[1])


def one_of(values):
    return st.sampled_from(list(values))


@st.composite
def metrics(draw):
    """Of those that take ordinary tables. The others are in `test_metrics.py`."""
    names = [name for name in choices.METRICS if metric_named(name).takes in ("any columns", "numbers")]
    metric, scale = draw(one_of(names)), draw(one_of(["minmax", "standard", "none"]))
    missing = draw(one_of(choices.MISSING)) if scale == "minmax" and metric != "cosine" else "impute"
    scale, missing = metric_named(metric).scale or scale, "impute" if metric == "gower" else missing
    return {"metric": metric, "scale": scale, "missing": missing} | (
        {"p": draw(one_of([0.5, 3]))} if metric == "minkowski" else {}
    )


@st.composite
def cases(draw, test=False, grouped=False, rows=(8, 24)):
    metric, n, tested = draw(metrics()), draw(st.integers(*rows)), draw(st.integers(2, 8)) if test else 0
    rng, size, cosine = np.random.default_rng(draw(st.integers(0, 2**32))), n + tested, metric["metric"] == "cosine"
    dtype = draw(one_of(["float64", "float32", "float16"]))
    # An offset turns all rows so nearly one way that rounding, in any formula, decides their angles.
    far = ["offset"] * (dtype == "float64" and not cosine) + ["split"] * (not cosine)
    kinds = [kind for kind in NUMBERS if kind not in ("offset", "split")] + far + ["nominal"] * 2 * (not cosine)
    X = pd.DataFrame(
        {
            f"x{at}": rng.choice(list("pqrs"), size, p=[0.4, 0.4, 0.15, 0.05])
            if kind == "nominal"
            else NUMBERS[kind](rng, size).astype(dtype)
            for at, kind in enumerate(draw(st.lists(one_of(kinds), min_size=1 + cosine, max_size=4)))
        }
    )
    copied = np.where(rng.random(size) < draw(one_of([0, 0.4])), rng.integers(size, size=size), np.arange(size))
    X = X.iloc[copied].reset_index(drop=True)
    gaps = rng.random(X.shape) < np.array([draw(one_of([0, 0, 0.2, 0.9])) for _ in X]) * draw(st.booleans())
    gaps[0] = False  # A column with no value at all has no kind.
    X = X.mask(gaps)
    y = rng.choice(list("abcd")[: draw(st.integers(2, 4))], size).astype(object)
    y[rng.random(size) < draw(one_of([0, 0, 0.1]))] = None
    y[:6], y[-1] = rng.permutation(list("aaabbb"))[:size], "b"
    group = None
    if grouped:
        group = rng.integers(0, n // 2, size)
        group[:6] = np.arange(6)
    plain = all(map(pd.api.types.is_float_dtype, X.dtypes)) and draw(st.booleans())
    return Case(X.to_numpy() if plain else X, y, group, tested, metric)


@st.composite
def votings(draw):
    return {
        "ties": draw(one_of(choices.TIES)),
        "vote_ties": draw(one_of(["nearest", *choices.VOTE_TIES])),
        "class_weight": draw(one_of(choices.CLASS_WEIGHTS)),
        "temperature": draw(one_of([0.07, 2.0])),
        "threshold": draw(one_of([0.5, 0.0, 0.6, 2 / 3])),
    }


def assert_same(first, second, names=None):
    """Bit for bit."""
    for name in names or first.data_vars:
        np.testing.assert_array_equal(first[name].values, second[name].values, err_msg=name)
