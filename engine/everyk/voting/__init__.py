"""From neighbours to predictions.

`voters` turns neighbours into labels and ties, and `rules` weighs their places. From those, `votes` predicts classes
and `averages` predicts numbers. `uncertainty` adds calibrated probabilities and conformal sets.
"""
