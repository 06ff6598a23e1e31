"""How often the intervals of the table `approximation` cover the truth: python benchmarks/approximation.py [DRAWS]

An approximate sweep is checked on all its examples, which gives the true recall and the true change in the score. Each
draw then keeps a random sample of the usual size, and makes the table from that.
"""

import sys

import numpy as np

import everyk
from everyk.studies.base import approximation

ROWS, SAMPLE = 40_000, approximation.CHECKED
DRAWS = int(sys.argv[1]) if len(sys.argv) > 1 else 200
approximation.CHECKED, approximation.measured_speedup = (
    ROWS,
    lambda graph, recall: 2,
)  # The exact search is as fast here.

rng = np.random.default_rng(0)
hidden = rng.normal(size=(ROWS, 12))
X = np.tanh(hidden @ rng.normal(size=(12, 64)) / 3).astype(np.float32)
signal = hidden[:, 0] + hidden[:, 1] * hidden[:, 2] / 2 + rng.normal(size=ROWS) / 2
TARGETS = {
    "five classes": (np.digitize(signal, [-1, -0.3, 0.3, 1]), ["accuracy", "log-loss"]),
    "2% positive": (signal > np.quantile(signal, 0.98), ["accuracy", "f1", "auc"]),
    "a skewed number": (np.exp(signal / 2), ["rmse", "mae"]),
}

for wanted in (0.5, 0.9, 0.995):
    for name, (y, scores) in TARGETS.items():
        result = everyk.sweep(X, y, k=9, rules="majority", recall=wanted, copies="vote")
        answers = [each for each in ("predicted", "support", "estimate") if each in result]
        exact = result.assign({each: (result[each].dims, result[f"exact_{each}"].values) for each in answers})
        recall = (result.neighbour.values[:, :, None] == result.exact_neighbour.values[:, None]).any(axis=2).mean()
        for score in scores:
            change = everyk.tables.recommend(result, score).value - everyk.tables.recommend(exact, score).value
            samples = (result.isel(checked=rng.choice(ROWS, SAMPLE, replace=False)) for _ in range(DRAWS))
            table = everyk.tables.approximation(samples, score=score)
            recalls = np.mean((table.recall_low <= recall) & (recall <= table.recall_high))
            changes = np.mean((table.low <= change) & (change <= table.high))
            margin, unseen = np.median(table.high - table.change), np.mean(table.change == 0)
            print(
                f"recall {recall:.4f} covered {recalls:.1%}; {name}, {score}: change {change:+.5f} covered "
                f"{changes:.1%}, margin {margin:.5f}, none seen {unseen:.0%}",
                flush=True,
            )
