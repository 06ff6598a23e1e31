"""Where a k-d tree beats the tiles, and where everyk chooses it: python benchmarks/tree_rule.py"""

from unittest.mock import patch

from race import gaussians, timed

import everyk
from everyk.search.backends.kd_tree import KdTree

COLUMNS = (2, 4, 6, 8, 10, 12)


def seconds(rows: int, columns: int, tree: bool) -> float:
    X, y = gaussians(rows, columns)
    with patch.object(KdTree, "is_worthwhile", return_value=tree):
        return min(timed(lambda: everyk.sweep(X, y, k="1-51:2"))[0] for _ in range(2))


def cell(rows: int, columns: int) -> str:
    chosen = "tree" in everyk.sweep(*gaussians(rows, columns), dry_run=True).search
    return f"{seconds(rows, columns, False) / seconds(rows, columns, True):.2f}{'*' * chosen}"


print("Time with tiles over time with the tree, by rows and columns; * where the tree is chosen.\n")
print(f"| rows | {' | '.join(map(str, COLUMNS))} |\n" + "| --- " * (1 + len(COLUMNS)) + "|")
for rows in (2_000, 8_000, 32_000, 128_000):
    print(f"| {rows:,} | {' | '.join(cell(rows, columns) for columns in COLUMNS)} |", flush=True)
