"""The ways in besides the studies' own functions and the commands: scikit-learn estimators, and job files."""
