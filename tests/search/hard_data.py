"""Rows on which estimates of distances go wrong."""

import numpy as np
from scipy.spatial.distance import cdist

ROUNDING = {
    "tight clusters": lambda rng, n, d: rng.normal(size=(3, d))[np.arange(n) % 3] * 1e4 + rng.normal(size=(n, d)),
    "errors of one sign": lambda rng, n, d: np.ones(d) * (np.arange(n) % 2 * 1000 + 1 + rng.random(n) * 1e-3)[:, None],
    "halfway between float32s": lambda rng, n, d: 2.0**24 * rng.choice([-1, 1], (n, 1)) + rng.integers(1, 4, (n, d)),
    "one large column": lambda rng, n, d: rng.random((n, d)) * np.append(2.0**12, np.ones(d - 1)),
    "all magnitudes": lambda rng, n, d: rng.normal(size=(n, d)) * 10.0 ** rng.integers(-45, 45, (n, 1)),
    "underflow": lambda rng, n, d: rng.normal(size=(n, d)) * np.where(np.arange(n) % 3, 1, 1e-22)[:, None],
    "nearly parallel": lambda rng, n, d: (1 + rng.random((n, d)) * 1e-12) * rng.integers(1, 99, (n, 1)),
}
"""Each draws n rows of d columns."""


def with_outliers(rng, X):
    X[::97, 0], X[5::97, -1] = 1e30, -1e30
    return X


def with_a_shell(rng, X):
    """Put hundreds of different rows at one distance from the first."""
    X[0], angle = 50, rng.random(1470) * 2 * np.pi
    X[1 : 1 + len(angle)] = 50
    X[1 : 1 + len(angle), :2] += np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return X


def decided_last(rng, X):
    """Make tight bundles of rows that differ only in their last column, which has the least variance."""
    X = (X * np.geomspace(100, 1, X.shape[1]))[np.arange(len(X)) // 50]
    X[:, -1] = rng.normal(size=len(X)) * 1e-3
    return X


def decaying(rng, X):
    """Imitate real features: a few directions hold most of the variance, and the rest is not negligible."""
    return (X / np.arange(1, X.shape[1] + 1) ** 0.8) @ np.linalg.qr(rng.normal(size=(X.shape[1], X.shape[1]))).Q


TWISTS = {
    "decaying": decaying,
    "decaying with heavy tails": lambda rng, X: decaying(rng, X) * np.abs(rng.standard_t(1.5, (len(X), 1))),
    "heavy tails": lambda rng, X: rng.standard_cauchy(X.shape),
    "one loud column": lambda rng, X: X * np.append(1e4, np.ones(X.shape[1] - 1)),
    "twelve orders of length": lambda rng, X: X * 10.0 ** rng.uniform(-6, 6, (len(X), 1)),
    "near copies": lambda rng, X: X[np.arange(len(X)) // 30] + X * 1e-7,
    "decided by the last column": decided_last,
    "plain": lambda rng, X: X.astype(np.float32),
    "offset": lambda rng, X: X + 1e9,
    "far clusters": lambda rng, X: X + 1e9 * rng.integers(-1, 2, (len(X), 1)),
    "one small far cluster": lambda rng, X: X + 1e7 * (np.arange(len(X)) % 20 == 0)[:, None],
    "outliers": with_outliers,
    "shell": with_a_shell,
    "grid": lambda rng, X: np.round(X * (40 if X.shape[1] == 2 else 1)).astype(np.float16),
    "sorted": lambda rng, X: np.sort(X, axis=0)[::-1],
    "tiny": lambda rng, X: X * 1e-120,
    "huge": lambda rng, X: X * 1e120,
    "all magnitudes": lambda rng, X: X * 10.0 ** rng.integers(-40, 40, (len(X), 1)),
}
"""Each turns Gaussian rows into a hard case."""


def as_bits(X, n):
    return (np.median(X[:n], axis=0) < X).astype(np.float32)


METRIC_INPUTS = {
    "correlation": lambda X, n: (
        X + (np.ptp(X, axis=1) == 0)[:, None] * np.eye(X.shape[1], dtype=X.dtype)[0] * (1 + X**2)
    ),
    "tanimoto": as_bits,
    "hamming of bits": lambda X, n: np.where((np.arange(len(X)) >= n)[:, None] & (X > 1.5), 7, 2 * as_bits(X, n) - 1),
    "haversine": lambda X, n: (37 * X[:, :2].astype(float) + [89, 180]) % [178, 360] - [89, 180],
    "precomputed": lambda X, n: cdist(X, X[:n]) * (1 + np.arange(n) % 2),
}
"""Each turns rows into the input of a metric, of which the first n are training rows. The others take any rows."""


def drawn(n, d, twist="plain"):
    """Return n seeded rows of d columns under one of the `TWISTS`, and labels of three classes."""
    rng = np.random.default_rng(n)
    return TWISTS[twist](rng, rng.normal(size=(n, d))), rng.integers(0, 3, n)
