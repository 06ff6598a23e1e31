"""Real data for the benchmarks, from Debian's packages `dataset-fashion-mnist`, `wordnet-base` and `dict-gcide`.

Fashion-MNIST is by Xiao, Rasul and Vollgraf (Zalando Research); WordNet is Princeton University's; GCIDE is the
GNU Collaborative International Dictionary of English.
`python benchmarks/real_data.py` embeds WordNet's definitions into the user's cache folder, which takes a few minutes.
"""

import gzip
from pathlib import Path

import numpy as np
import platformdirs
from scipy.sparse import csr_array

FASHION, WORDNET = Path("/usr/share/datasets/fashion-mnist"), Path("/usr/share/wordnet")
GCIDE, TOKEN_MODEL = Path("/usr/share/dictd/gcide.dict.dz"), "sentence-transformers/all-MiniLM-L6-v2"
MODEL, TEXTS = "Xenova/all-MiniLM-L6-v2", 30_000
EMBEDDED = platformdirs.user_cache_path("everyk") / f"wordnet-{TEXTS}.npz"


def fashion_mnist(part: str, dtype: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    """The images and classes of `train` (60,000) or `t10k` (10,000)."""
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(len(labels), -1).astype(dtype), labels.astype(int)


def definitions(count: int = TEXTS) -> list[tuple[str, int]]:
    """WordNet's definitions, drawn at random, with the lexicographer's file of each, such as noun.animal."""
    lines = [line for path in sorted(WORDNET.glob("data.*")) for line in path.read_text().splitlines()]
    entries = [(line.partition("| ")[2].partition(";")[0], int(line.split()[1])) for line in lines if line[0] != " "]
    return [entries[at] for at in np.random.default_rng(0).permutation(len(entries))[:count]]


def wordnet() -> tuple[np.ndarray, np.ndarray]:
    """Unit embeddings of the `definitions`, and their files."""
    if not EMBEDDED.exists():
        texts, labels = zip(*definitions(), strict=True)
        EMBEDDED.parent.mkdir(parents=True, exist_ok=True)
        np.savez(EMBEDDED, X=embedded(list(texts)), y=labels)
    with np.load(EMBEDDED) as stored:
        return stored["X"], stored["y"]


def embedded(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, as sentence-transformers takes it."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    tokens = [list(encoding.ids[: sum(encoding.attention_mask)]) for encoding in map(tokenizer.encode, texts)]
    lengths, vectors = np.array([len(ids) for ids in tokens]), np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # Texts of one length need no padding.
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, -(-len(alike) // 64)):
            ids = np.array([tokens[at] for at in batch])
            given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[batch] = model.run(None, given)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def dictionary_tokens() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """GCIDE's 693,001 distinct lines, shuffled: where each starts, all their tokens, and the model's token vectors."""
    if not (path := EMBEDDED.with_name("gcide-tokens.npz")).exists():
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer

        vectors = load_file(hf_hub_download(TOKEN_MODEL, "model.safetensors"))["embeddings.word_embeddings.weight"]
        tokenizer = Tokenizer.from_file(hf_hub_download(TOKEN_MODEL, "tokenizer.json")).compile()
        with gzip.open(GCIDE, "rt", errors="replace") as file:
            lines = sorted({" ".join(line.lower().split()) for line in file} - {""})
        encodings = (tokenizer.encode(lines[at]) for at in np.random.default_rng(0).permutation(len(lines)))
        ids = [np.array(each.ids[1 : sum(each.attention_mask) - 1], np.int32) for each in encodings]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, start=np.cumsum([0, *map(len, ids)]), ids=np.concatenate(ids), vectors=vectors)
    with np.load(path) as stored:
        return stored["start"], stored["ids"], stored["vectors"]


def unit_sums(start: np.ndarray, ids: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The mean of the token vectors from each `start` to the next, scaled to length 1."""
    X = csr_array((np.ones(len(ids), np.float32), ids, start), (len(start) - 1, len(vectors))) @ vectors
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def dictionary_lines(count: int) -> np.ndarray:
    start, ids, vectors = dictionary_tokens()
    return unit_sums(start[: count + 1], ids[: start[count]], vectors)


if __name__ == "__main__":
    print(f"{len(wordnet()[1]):,} embeddings are in {EMBEDDED}.")
