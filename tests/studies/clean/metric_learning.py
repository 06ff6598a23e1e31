"""Run this file to write metric_learning.json, the values that `tables.retrieval` is held to.

It needs pytorch-metric-learning, which has MRR, MAP@k and precision@k. Recall@k is read from its neighbours.
"""

import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[3] / "data" / "embeddings"
VALUES = Path(__file__).with_suffix(".json")
K = (1, 3, 10, 50)


def cases():
    """Pairs of a reference and its queries, or None for leave-one-out. In each, some queries have no relevant row."""
    train, test = ([*np.load(FOLDER / f"random-{part}.npz").values()] for part in ("train", "test"))
    (X, y), queries = (sorted(part, key=np.ndim, reverse=True) for part in (train, test))
    return {"test": ((X[y != 7], y[y != 7]), tuple(queries)), "leave-one-out": ((X, np.r_[10, 11, y[2:]]), None)}


def measured(reference, queries, k):
    import torch
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.utils import accuracy_calculator as peer
    from pytorch_metric_learning.utils.inference import CustomKNN

    class Calculator(peer.AccuracyCalculator):
        def calculate_precision(self, knn_labels, query_labels, not_lone_query_mask, **_):
            found, own = knn_labels[not_lone_query_mask], query_labels[not_lone_query_mask, None]
            return peer.precision_at_k(found, own, k, False, False, torch.eq)

        def calculate_recall(self, knn_labels, query_labels, not_lone_query_mask, **_):
            return (knn_labels == query_labels[:, None]).any(dim=1)[not_lone_query_mask].double().mean().item()

    names = {
        "recall": "recall",
        "precision": "precision",
        "mrr": "mean_reciprocal_rank",
        "map": "mean_average_precision",
    }
    calculator = Calculator(
        tuple(names.values()), k=k, device=torch.device("cpu"), knn_func=CustomKNN(CosineSimilarity())
    )
    values = calculator.get_accuracy(*queries, *reference) if queries else calculator.get_accuracy(*reference)
    return {"k": k} | {ours: round(values[theirs], 7) for ours, theirs in names.items()}


if __name__ == "__main__":
    from pytorch_metric_learning import __version__

    values = {name: [measured(*case, k) for k in K] for name, case in cases().items()}
    VALUES.write_text(json.dumps({"pytorch-metric-learning": __version__, **values}, indent=1) + "\n")
