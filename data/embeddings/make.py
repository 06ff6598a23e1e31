"""Writes the small embeddings that jobs/embedding-probe.toml compares: three views of scikit-learn's digits."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection

HERE = Path(__file__).parent
ENCODERS = {"pixels": FunctionTransformer(), "pca": PCA(16), "random": GaussianRandomProjection(16, random_state=0)}

X, y = load_digits(return_X_y=True)
splits = {"train": slice(1200), "test": slice(1200, None)}
for name, encoder in ENCODERS.items():
    encoder.fit(X[splits["train"]])
    for split, rows in splits.items():
        np.savez_compressed(
            HERE / f"{name}-{split}.npz", X=encoder.transform(X[rows]).astype(np.float16), label=y[rows].astype(np.int8)
        )
