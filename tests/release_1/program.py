"""A user's program, written against everyk 1.0.0. Every later release must run it, with only the changelog's steps."""

from pathlib import Path

import everyk
from everyk import report, tables

X, y = everyk.load("uci:iris")
sweep = everyk.sweep(X, y, k=range(1, 8, 2), rules=["majority", "dudani"], name="flowers", out="sweep.zarr")
bag = everyk.bag(X, y, sizes=[20], repeats=2, replicas=5, seed=3, workers=1, out="bag.zarr")
local = everyk.local_k(X, y, k="1-5:2", folds=3, predictors=["nearest", "local"], out="local-k.zarr")

frames = {
    "accuracy": tables.accuracy(sweep),
    "bound": tables.bound(everyk.open_store("sweep.zarr")),
    "fusion": tables.fusion(bag),
    "local-k": tables.local_k(local),
    "audit": everyk.audit(sweep),
    "predict": everyk.predict((X[::2], y[::2]), X[1::2], k=3, rule="inverse"),
}
for name, frame in frames.items():
    frame.to_csv(f"{name}.csv", index=False)

model = everyk.EveryKClassifier(k="1-5", scoring="balanced").fit(X[::2], y[::2])
draw = next(everyk.bag_draws(X, y, sizes=[20], repeats=2, replicas=5, seed=3))
Path("facts.txt").write_text(f"{model.k_} {model.rule_} {model.score(X[1::2], y[1::2]):.4f} {draw.train.tolist()}")
report.save(report.score_curve(sweep, title="Flowers"), "curve.svg")
assert everyk.verify("sweep.zarr") == []
