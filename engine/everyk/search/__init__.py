"""The exact nearest neighbours of queries among reference rows.

A `Searcher` asks a back end for a `Shortlist` of each query, ranks it by exact distances, and proves that no row is
missing. `sparse` and `duplicates` extend it to sparse and to repeated rows, and `full_ranking` orders all rows.
"""
