"""Faults in a data set: wrong labels and targets, duplicates, leakage, label conflicts and outliers.

Nothing here searches. Every fault is read from the neighbours that a sweep or a neighbour graph has stored.
"""
