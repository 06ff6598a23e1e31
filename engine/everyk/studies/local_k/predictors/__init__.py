"""Predictors of k: arrays in, a position in the list of k out."""

from everyk.studies.local_k.predictors.table import FITS, check_available, fit
from everyk.studies.local_k.predictors.types import DEPTH, SAMPLE, Choice, MetaFeatures, Model, Training

__all__ = ["DEPTH", "FITS", "SAMPLE", "Choice", "MetaFeatures", "Model", "Training", "check_available", "fit"]
