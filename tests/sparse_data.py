"""Rows like those of short texts, written out."""

import numpy as np


def _unit(X, rng):
    return X / np.linalg.norm(X, axis=1, keepdims=True).clip(1e-9)


TWISTS = {
    "counts": lambda X, rng: X,
    "bits": lambda X, rng: np.sign(X),
    "weights": lambda X, rng: _unit(X * rng.uniform(1, 9, X.shape[1]), rng),
    "float32 weights": lambda X, rng: _unit(X * rng.uniform(1, 9, X.shape[1]), rng).astype(np.float32).astype(float),
    "rare words": lambda X, rng: _unit(X * (rng.random(X.shape) < 0.5) * (np.arange(X.shape[1]) > X.shape[1] / 2), rng),
    "signs": lambda X, rng: X * rng.choice([-1, 1], X.shape),
    "signs by column": lambda X, rng: X * rng.choice([-1, 1], X.shape[1]),
    "mostly negative": lambda X, rng: X * rng.choice([-1, 1], X.shape, p=[0.97, 0.03]),
    "sixty orders of length": lambda X, rng: X * 10 ** rng.uniform(-30, 30, (len(X), 1)),
    "one loud column": lambda X, rng: X + 1e5 * (np.arange(X.shape[1]) == 2),
    "tiny": lambda X, rng: X * 1e-100,
}


def texts(rows, columns, twist="counts", words=4, seed=0):
    """Up to twice so many `words` from Zipf's law in each row, with empty and repeated rows; and three classes."""
    rng, odds = np.random.default_rng(seed), 1 / np.arange(1, columns + 1)
    X = rng.multinomial(rng.integers(2 * words + 1, size=rows), odds / odds.sum()).astype(float)
    return TWISTS[twist](X, rng) + 0.0, (X[:, 1] + (X[:, 2] > 0) + (rng.random(rows) < 0.3)).astype(int) % 3
