"""Faults in a data set: wrong labels, duplicates, leakage, label conflicts and outliers."""
