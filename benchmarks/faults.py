"""How well everyk finds faults planted in real data, against cleanlab's Datalab. Fails where it loses on average.

Both get the same vectors and the cosine distance, with their own default thresholds. A near copy is an edited text
that is embedded again, or an edited image. Datalab has no check for leakage or conflicts, so they are read from its
sets of near duplicates. Rows that were alike before anything was planted count as false alarms, for both.
"""

import argparse
import contextlib
import io
import logging
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from real_data import definitions, embedded, fashion_mnist, wordnet
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score, f1_score

import everyk
from everyk import tables

ROWS, TEST_ROWS, COPIES, OUTLIERS = 4000, 1000, 120, 40
Rng = np.random.Generator


class Source(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    copies: Callable[[np.ndarray, Rng], np.ndarray]
    """The vectors of edited copies of those rows."""
    strangers: Callable[[int, Rng], np.ndarray]
    """So many vectors of another kind of data."""


def edited_text(text: str, rng: Rng) -> str:
    """Unchanged; with a typing error; less a word; with two words swapped; or with a word before it."""
    words = text.split()
    at, letter = rng.integers(max(1, len(words) - 1)), rng.integers(len(text.strip()))
    return (
        text,
        text[:letter] + text[letter + 1 :],
        " ".join(words[:at] + words[at + 1 :]) or text,
        " ".join([*words[:at], *words[at : at + 2][::-1], *words[at + 2 :]]),
        f"Definition: {text}",
    )[rng.integers(5)]


def edited_image(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Unchanged; with noise; blurred; with another gamma; or saved as a JPEG."""
    saved = io.BytesIO()
    Image.fromarray(image.astype(np.uint8)).save(saved, "JPEG", quality=int(rng.integers(30, 90)))
    return (
        image,
        (image + rng.normal(0, rng.uniform(2, 15), image.shape)).clip(0, 255),
        ndimage.gaussian_filter(image, rng.uniform(0.3, 0.7)),
        255 * (image / 255) ** rng.uniform(0.7, 1.4),
        np.asarray(Image.open(saved)),
    )[rng.integers(5)]


@cache
def texts(trial: bool) -> Source:
    """The strangers are lines of Python's own source."""
    part = slice(15_000, None) if trial else slice(15_000)
    (X, y), words = (each[part] for each in wordnet()), [text for text, _ in definitions()[part]]
    files = sorted(Path(argparse.__file__).parent.glob("*.py"))[trial::2]
    code = sorted({line.strip() for file in files for line in file.read_text("utf-8").splitlines() if " = " in line})
    return Source(
        X,
        y,
        lambda rows, rng: embedded([edited_text(words[row], rng) for row in rows]),
        lambda count, rng: embedded([code[at] for at in rng.choice(len(code), count, replace=False)]),
    )


@cache
def images(trial: bool) -> Source:
    """The strangers are handwritten digits, and garments that are turned by a right angle."""
    X, y = fashion_mnist("train" if trial else "t10k")
    squares, digits = X.reshape(-1, 28, 28), load_digits().images[trial::2] * 255 / 16

    def strangers(count: int, rng: Rng) -> np.ndarray:
        written = [ndimage.zoom(digit, 3.5, order=1) for digit in rng.choice(digits, count // 2, replace=False)]
        turned = [np.rot90(squares[at]) for at in rng.choice(len(X), count - count // 2, replace=False)]
        return np.reshape([*written, *turned], (count, -1))

    return Source(
        X, y, lambda rows, rng: np.reshape([edited_image(squares[at], rng) for at in rows], (len(rows), -1)), strangers
    )


class Planted(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    test: tuple[np.ndarray, np.ndarray]
    truth: dict[str, np.ndarray]
    """The rows that have each fault; for leakage, the test rows."""


def planted(source: Source, rng: Rng) -> Planted:
    """All faults at once: copies, a third with another label; strangers; wrong labels; a test set that leaks."""
    distinct = np.sort(np.unique(source.X @ rng.normal(size=source.X.shape[1]), return_index=True)[1])
    rows, fresh = np.split(rng.choice(distinct, ROWS + TEST_ROWS, replace=False), [ROWS])
    classes = np.unique(source.y[rows])
    copied, leaked, flipped = np.split(rng.permutation(ROWS)[: 2 * COPIES + ROWS // 20], [COPIES, 2 * COPIES])
    X = np.vstack([source.X[rows], source.copies(rows[copied], rng), source.strangers(OUTLIERS, rng)])
    y = np.concatenate([source.y[rows], source.y[rows[copied]], rng.choice(classes, OUTLIERS)])
    copy, clashing = ROWS + np.arange(COPIES), slice(COPIES // 3)
    wrong = np.r_[flipped, copy[clashing]]
    y[wrong] = classes[(np.searchsorted(classes, y[wrong]) + rng.integers(1, len(classes), len(wrong))) % len(classes)]
    test = np.vstack([source.X[fresh], source.copies(rows[leaked], rng)]), source.y[np.r_[fresh, rows[leaked]]]
    strange = np.arange(ROWS + COPIES, len(X))
    truth = {
        "duplicates": np.r_[copied, copy],
        "conflicts": np.r_[copied[clashing], copy[clashing]],
        "leakage": TEST_ROWS + np.arange(COPIES),
        "outliers": strange,
        "labels": np.r_[wrong, strange],
    }
    return Planted(X.astype(np.float32), y, (test[0].astype(np.float32), test[1]), truth)


class Found(NamedTuple):
    flagged: dict[str, np.ndarray]
    """The rows that are said to have each fault."""
    scores: dict[str, np.ndarray]
    """Of every row. Higher is worse."""


def by_everyk(data: Planted) -> Found:
    result, tested = (everyk.sweep(data.X, data.y, test=test, metric="cosine") for test in (None, data.test))
    outliers, audit = (table(result).sort_values("example") for table in (tables.outliers, tables.audit))
    flagged = {
        "duplicates": tables.duplicates(result),
        "conflicts": tables.conflicts(result, near="auto"),
        "leakage": tables.leakage(tested),
        "outliers": outliers[outliers["outlier"]],
    }
    scores = {"outliers": outliers["score"].to_numpy(), "labels": audit["score"].to_numpy()}
    return Found({fault: frame["example"].to_numpy() for fault, frame in flagged.items()}, scores)


def by_datalab(data: Planted) -> Found:
    from cleanlab import Datalab

    def checked(X: np.ndarray, y: np.ndarray, *issues: str) -> Datalab:
        lab = Datalab({"y": y}, label_name="y", verbosity=0)
        with contextlib.redirect_stdout(io.StringIO()):
            lab.find_issues(features=X, issue_types={issue: {} for issue in issues})
        return lab

    lab, n = checked(data.X, data.y, "near_duplicate", "outlier", "label"), len(data.y)
    joined = checked(np.vstack([data.X, data.test[0]]), np.r_[data.y, data.test[1]], "near_duplicate")
    sets, across = (each.get_info("near_duplicate")["near_duplicate_sets"] for each in (lab, joined))
    flags = {
        "duplicates": lab.issues["is_near_duplicate_issue"],
        "conflicts": [(data.y[own] != label).any() for own, label in zip(sets, data.y, strict=True)],
        "leakage": [(own < n).any() for own in across[n:]],
        "outliers": lab.issues["is_outlier_issue"],
    }
    scores = {"outliers": -lab.issues["outlier_score"].to_numpy(), "labels": -lab.issues["label_score"].to_numpy()}
    return Found({fault: np.flatnonzero(flag) for fault, flag in flags.items()}, scores)


def measured(data: Planted, found: Found) -> Iterator[tuple[str, float]]:
    rows = np.arange(len(data.y))
    for fault, flagged in found.flagged.items():
        yield f"{fault}: F1", f1_score(np.isin(rows, data.truth[fault]), np.isin(rows, flagged))
    for fault, score in found.scores.items():
        yield f"{fault}: average precision", average_precision_score(np.isin(rows, data.truth[fault]), score)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trial", action="store_true", help="use other rows, on which to try out a change")
    arguments, rows = parser.parse_args(), []
    logging.getLogger("everyk").setLevel(logging.ERROR)
    for name, source in (("WordNet", texts), ("Fashion-MNIST", images)):
        for seed in range(arguments.seeds):
            data = planted(source(arguments.trial), np.random.default_rng([seed, arguments.trial]))
            for tool, find in (("everyk", by_everyk), ("Datalab", by_datalab)):
                rows += [(name, tool, *figure) for figure in measured(data, find(data))]
    frame = pd.DataFrame(rows, columns=["data", "tool", "fault", "value"])
    print(frame.pivot_table("value", "fault", ["data", "tool"], sort=False).round(3).to_string())
    mean = frame.pivot_table("value", "fault", "tool")
    return int((mean["everyk"] < mean["Datalab"]).any())


if __name__ == "__main__":
    sys.exit(main())
