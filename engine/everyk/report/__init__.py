"""Results as figures and as one HTML page. See `docs/reference/report.md`."""

from everyk.report.canvas import save
from everyk.report.figures.examples import correctness_map, point_map
from everyk.report.figures.fusion import fusion_curves
from everyk.report.figures.papers import published_accuracy, published_improvement
from everyk.report.figures.predictors import predictor_gains
from everyk.report.figures.regression import error_curve, estimate_plot
from everyk.report.figures.scores import score_curve, score_overview
from everyk.report.figures.tuning import feature_gains, model_scores
from everyk.report.figures.values import removal_curve
from everyk.report.page import render

__all__ = [
    "correctness_map",
    "error_curve",
    "estimate_plot",
    "feature_gains",
    "fusion_curves",
    "model_scores",
    "point_map",
    "predictor_gains",
    "published_accuracy",
    "published_improvement",
    "removal_curve",
    "render",
    "save",
    "score_curve",
    "score_overview",
]
