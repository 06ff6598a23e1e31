"""Predictors of k: arrays in, a position in the list of k out."""
