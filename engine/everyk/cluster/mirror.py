"""Leave-one-out in half the arithmetic: the distances from block a to block b are those from b to a."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from everyk.arrays import Array
from everyk.cluster.budget import MINUTE, Budget
from everyk.cluster.graph import Step
from everyk.cluster.reference import row_bytes
from everyk.kernels.neighbours import Neighbours
from everyk.kernels.panels import Panel
from everyk.kernels.search import SAMPLED_FROM, Index, capacity_for
from everyk.kernels.shortlist import Shortlist
from everyk.kernels.space import Space
from everyk.kernels.tiles import Side, collect_both
from everyk.kernels.tree import tree_pays

MOST_BLOCKS = 128
"""The pairs of more blocks would crowd the graph."""
_FIELDS = ("keys", "filled", "limit")


def mirror_pays(space: Space, n: int, d: int, depth: int, block: int, budget: Budget) -> bool:
    """Whether the rows and their waiting shortlists fit, and a pair of blocks is a short task."""
    held = n * (row_bytes(space, d) + 4 * d + 16 * capacity_for(depth))
    small = (
        n <= block * MOST_BLOCKS
        and 2 * d * block**2 <= MINUTE
        and 24 * block * capacity_for(depth) <= budget.memory // 2
    )
    return n >= 4 * SAMPLED_FROM and held <= budget.kept and small and not tree_pays(space.form, n, d)


@dataclass(frozen=True)
class Mirror:
    """Steps that shortlist for every pair of blocks, and the search that a block then finishes."""

    index: Callable[[], Index]
    keep: Callable[..., Panel]
    n: int
    block: int
    depth: int

    def steps(self) -> dict[str, Step]:
        blocks = range(-(-self.n // self.block))
        steps = {f"limits-{a}": Step(partial(self._limits, a)) for a in blocks}
        for b in blocks:
            for a in range(b + 1):
                steps[self._pair_key(a, b)] = Step(
                    partial(self._pair, a, b), (f"limits-{a}", f"limits-{b}"), saved=True
                )
        return steps

    def needs(self, a: int) -> tuple[str, ...]:
        return tuple(self._pair_key(min(a, b), max(a, b)) for b in range(-(-self.n // self.block)))

    def search(self, a: int, pairs: tuple[dict[str, Array], ...]) -> Neighbours:
        """Block a's neighbours, from the results of the steps that it needs."""
        halves = [{field: pair[f"{field}{a}"] for field in _FIELDS} for pair in pairs]
        index = self.index()
        return index.search(
            index.points.take(self._rows(a)), self.depth, Shortlist.joined(halves, 2 * capacity_for(self.depth))
        )

    def _pair_key(self, a: int, b: int) -> str:
        return f"pair-{a}-{b}"

    def _rows(self, a: int) -> slice:
        return slice(a * self.block, (a + 1) * self.block)

    def _panel(self, a: int) -> Panel:
        index = self.index()
        points = index.points.take(self._rows(a))
        return self.keep(("panel", a), lambda: Panel.of(index.space, points), 4 * points.values.size)

    def _limits(self, a: int) -> Array:
        return self.index().limits(self._panel(a), self.depth)

    def _pair(self, a: int, b: int, *limits: Array) -> dict[str, Array]:
        panels = {side: self._panel(side) for side in (a, b)}
        lists = {
            side: Shortlist.empty(limit, capacity_for(self.depth), len(panels[side].square))
            for side, limit in zip((a, b), limits, strict=True)
        }
        collect_both(self.index().space.form, *(Side(panels[side], lists[side], side * self.block) for side in (a, b)))
        return {f"{field}{side}": array for side in lists for field, array in lists[side].packed().items()}
