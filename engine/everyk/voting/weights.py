"""Row weights in a vote: a row stands in the list of neighbours as often as it has copies, and they share its weight.

A row has at least one copy, so k rows always fill k places, and the search is that of a run without weights. It only
counts its ties by pairs of a label and a weight. `RowWeights` turns its neighbours into those of the copies.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.voting.counts import copies_of, listed_copies
from everyk.voting.voters import Voters


@dataclass(frozen=True)
class RowWeights:
    """The labels and weights of some training rows, as positions among their distinct pairs."""

    pairs: TieLabels
    """Each row's pair, by which the search must count its ties."""
    label: Array
    weight: Array
    """(pairs,) each pair's label and weight."""
    labels: int

    @classmethod
    def of(cls, label: Array, weight: Array, labels: int) -> "RowWeights":
        distinct, pair = np.unique(label + 1j * weight, return_inverse=True)
        return cls(
            TieLabels(pair.astype(np.int32), len(distinct)),
            distinct.real.astype(np.int32),
            distinct.imag.copy(),
            labels,
        )

    def arrays(self) -> dict[str, Array]:
        """Return the vectors from which a task makes these again."""
        return {"train_pair": np.asarray(self.pairs.of_row), "pair_label": self.label, "pair_weight": self.weight}

    def repeat(self, neighbours: Neighbours) -> Neighbours:
        """Return the neighbours among the rows' copies, as deep as before. The ties count copies too."""
        row, pair, depth = neighbours.row, self.pairs.of_row[neighbours.row], neighbours.row.shape[1]
        copies = np.where(row < 0, depth, copies_of(self.weight[pair]))
        listed = listed_copies(copies, depth)
        repeated, distance = (each.repeat(listed.ravel()).reshape(row.shape) for each in (row, neighbours.distance))
        at = np.nonzero((neighbours.distance == distance[:, -1:]) & (row >= 0) & (listed < copies))
        ties = neighbours.ties_at(distance[:, -1]).tocoo()
        counts = np.append((copies - listed)[at], ties.data * copies_of(self.weight[ties.col]))
        ties = csr_array((counts, (np.append(at[0], ties.row), np.append(pair[at], ties.col))), ties.shape)
        ties.eliminate_zeros()
        return Neighbours(repeated, distance, ties, neighbours.exact)

    def voters(self, neighbours: Neighbours, k: int, sees_next: bool, columns: int) -> Voters:
        """Do as `Voters.of`, with the rows' copies for voters."""
        by_pair = Voters.of(self.repeat(neighbours), self.pairs, k, sees_next, columns)
        return self.labelled(by_pair, are_copies=True)

    def labelled(self, by_pair: Voters, are_copies: bool) -> Voters:
        """Give their labels and weights to voters that have their pairs for labels. They are rows, or copies."""
        ties = by_pair.tied_weight.tocoo()
        at, shape = (ties.row, self.label[ties.col]), (len(by_pair), self.labels)
        weights = self.weight[by_pair.label], self.weight[ties.col]
        weight, tied_weight = (each / copies_of(each) if are_copies else each for each in weights)
        voters = replace(by_pair, label=self.label[by_pair.label], further_ties=csr_array((ties.data, at), shape))
        return replace(voters, weight=weight, further_weight=csr_array((ties.data * tied_weight, at), shape))
