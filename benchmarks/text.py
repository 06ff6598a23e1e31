"""Sparse rows of real texts: python benchmarks/text.py [CASE ...]. It needs the `bench` extra and `wordnet-base`.

everyk runs a whole leave-one-out study of k = 1 to 51 under two rules. The peers only find 52 neighbours, the row
itself among them. scikit-learn is timed on a share of the queries, and its time is scaled up.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from race import Contender, machine, race
from real_data import TEXTS, definitions
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import sp_matmul_topn

import everyk

K, TURNS, SHARE = 51, 3, 0.1
Peer = tuple[str, Contender, Callable[[Any], np.ndarray], float]
"""Its name, its work, the distances in its answer, and its share of the queries."""

CASES: dict[str, tuple[Any, str, int]] = {
    "words": (TfidfVectorizer(), "cosine", 1),
    "no stop words": (TfidfVectorizer(stop_words="english"), "cosine", 1),
    "word pairs": (TfidfVectorizer(ngram_range=(1, 2)), "cosine", 1),
    "hashed, with signs": (HashingVectorizer(n_features=2**24), "cosine", 1),
    "letter triples": (TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)), "cosine", 1),
    "ten definitions to a text": (TfidfVectorizer(), "cosine", 10),
    "counts, euclidean": (CountVectorizer(dtype=float), "euclidean", 1),
    "counts, manhattan": (CountVectorizer(dtype=float), "manhattan", 1),
}


def rows_of(case: str) -> tuple[csr_matrix, np.ndarray]:
    """Without the few empty rows. Longer texts join definitions of one class."""
    vectoriser, _, joined = CASES[case]
    texts, y = map(np.array, zip(*definitions(TEXTS if joined == 1 else 110_000), strict=True))
    if joined > 1:
        parts = np.argsort(y, kind="stable").reshape(-1, joined)
        texts, y = [" ".join(texts[at] for at in part) for part in parts], y[parts[:, 0]]
    X = vectoriser.fit_transform(texts)
    X.eliminate_zeros()
    return X[X.getnnz(axis=1) > 0].sorted_indices(), y[X.getnnz(axis=1) > 0]


def peers(X: csr_matrix, metric: str) -> Iterator[Peer]:
    def kneighbors(threads: int) -> Any:
        search = NearestNeighbors(n_neighbors=K + 1, metric=metric, n_jobs=threads).fit(X)
        return search.kneighbors(X[: int(SHARE * X.shape[0])])

    yield "scikit-learn", kneighbors, lambda answer: answer[0], SHARE
    if metric == "cosine" and X.min() >= 0:
        yield "sparse_dot_topn", lambda threads: sp_matmul_topn(X, X.T, K + 1, sort=True, n_threads=threads), listed, 1


def listed(similar: csr_matrix) -> np.ndarray:
    """The cosine distances of a matrix of the greatest products. Rows that it leaves out share no word."""
    distance = np.ones((similar.shape[0], K + 1))
    distance[np.arange(K + 1) < similar.getnnz(axis=1)[:, None]] -= similar.data
    return distance


def table_row(case: str, X: csr_matrix, y: np.ndarray, peer: Peer) -> str:
    name, work, distances, share = peer

    def study(threads: int) -> Any:
        rules, metric = ["majority", "inverse"], CASES[case][1]
        return everyk.sweep(X, y, k=range(1, K + 1), rules=rules, metric=metric, workers=threads)

    def agree(ours: Any, theirs: Any) -> None:
        far = distances(theirs)[:, 1:]
        np.testing.assert_allclose(ours.distance[: len(far)], far, atol=1e-7)

    outcome, sizes = race(study, work, agree, TURNS, share), " | ".join(f"{size:,}" for size in (*X.shape, X.nnz))
    return f"| {case} | {sizes} | {outcome.ours:.2f} | {name} | {outcome.theirs:.2f} | {outcome.ratio:.1f} |"


if __name__ == "__main__":
    print(f"{machine()}\n\n| texts | rows | columns | entries | everyk, s | peer | peer, s | ratio |")
    print("| --- " * 8 + "|")
    for case, (_, metric, _) in CASES.items():
        if not sys.argv[1:] or any(word in case for word in sys.argv[1:]):
            X, y = rows_of(case)
            for peer in peers(X, metric):
                print(table_row(case, X, y, peer), flush=True)
