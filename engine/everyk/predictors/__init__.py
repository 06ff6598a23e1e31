"""Predictors of k: arrays in, a position in the list of k out."""

from everyk.predictors.evidence import DEPTH, SAMPLE, Choice, Model, Rows, Training
from everyk.predictors.table import FITS, check_available, fit

__all__ = ["DEPTH", "FITS", "SAMPLE", "Choice", "Model", "Rows", "Training", "check_available", "fit"]
