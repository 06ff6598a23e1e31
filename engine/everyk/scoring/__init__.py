"""Scores and their intervals, derived from results alone."""
