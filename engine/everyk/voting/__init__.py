"""From neighbours to predictions.

`voters` turns neighbours into labels and ties, `weights` repeats the rows that have weights, and `rules` weighs their
places. From those, `votes` predicts classes and `averages` predicts numbers. `calibration`, `conformal` and `cutoffs`
learn from held-out rows how far to trust them.
"""
