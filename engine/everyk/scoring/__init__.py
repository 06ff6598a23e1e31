"""Scores, their intervals and the warnings on them, derived from a study's result alone."""
