"""The cases on which C4.5 is compared with Weka's J48. Run as a script, this records J48's answers in `j48.json`:

    python tests/studies/local_k/predictors/j48.py /usr/share/java/weka.jar

J48 runs with its defaults (-C 0.25 -M 2), trains on two rows of every three, and classifies all rows.
"""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from everyk import data as datasets
from everyk.arrays import Array

RECORD = Path(__file__).with_suffix(".json")
SETS = ["iris", "glass", "pima-diabetes", "german-credit", "ionosphere", "contact-lenses"]
CASES = [name + variant for name in SETS for variant in ("", "+noise")]


@dataclass(frozen=True)
class Case:
    numeric: Array
    nominal: Array
    label: Array
    train: Array


def load(case: str) -> Case:
    """With `+noise`, two rows in seven have one of five other classes, so that pruning has more to do."""
    name, _, noisy = case.partition("+")
    table, target = datasets.load(f"uci:{name}")
    label, row = pd.factorize(target.astype(str), sort=True)[0], np.arange(len(table))
    if noisy:
        label = np.where(row % 7 < 2, label.max() + 1 + row // 11 % 5, label)
    nominal = table.select_dtypes(exclude="number").astype(str).rank(method="dense") - 1
    return Case(table.select_dtypes("number").to_numpy(float), nominal.to_numpy(np.int32), label, row % 3 > 0)


def write_arff(case: Case, rows: Array, path: Path) -> None:
    """Only the training rows' categories and classes are declared, since J48 counts them. Others become the first."""
    codes = np.c_[case.nominal, case.label]
    seen = [np.unique(column[case.train]) for column in codes.T]
    kinds = ["numeric"] * case.numeric.shape[1] + ["{" + ",".join(map(str, values)) + "}" for values in seen]
    codes = np.array([np.where(np.isin(c, values), c, values[0]) for c, values in zip(codes.T, seen, strict=True)]).T
    header = "\n".join(["@relation case", *(f"@attribute a{j} {kind}" for j, kind in enumerate(kinds)), "@data"])
    np.savetxt(path, np.c_[case.numeric, codes][rows], fmt="%.17g", delimiter=",", header=header, comments="")


def ask_weka(case: Case, jar: str) -> dict[str, int | str]:
    with TemporaryDirectory() as folder:
        train, everything = Path(folder, "train.arff"), Path(folder, "all.arff")
        write_arff(case, case.train, train)
        write_arff(case, np.arange(len(case.label)), everything)
        command = ["java", "-cp", jar, "weka.classifiers.trees.J48", "-t", train, "-T", everything]
        tree, answers = (subprocess.check_output(command + more, text=True) for more in ([], ["-p", "0"]))
    return {
        "leaves": int(re.findall(r"Number of Leaves\s*:\s*(\d+)", tree)[0]),
        "size": int(re.findall(r"Size of the tree\s*:\s*(\d+)", tree)[0]),
        "predicted": " ".join(re.findall(r"^\s*\d+\s+\S+\s+\d+:(\d+)", answers, re.MULTILINE)),
    }


if __name__ == "__main__":
    version = subprocess.check_output(["java", "-cp", sys.argv[1], "weka.core.Version"], text=True).split()[0]
    answers = {case: ask_weka(load(case), sys.argv[1]) for case in CASES}
    RECORD.write_text(json.dumps({"weka": version, **answers}, indent=1) + "\n")
