"""Training rows with numbers for targets, which estimate those of the queries from their neighbours."""

from dataclasses import dataclass

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.search.neighbours import Neighbours
from everyk.studies.base.fitted_classifier import Votes
from everyk.voting.averages import estimate


@dataclass(frozen=True)
class FittedRegressor:
    training: TrainingRows
    votes: Votes

    def estimate(self, found: Neighbours) -> Array:
        """(m, k, rule)."""
        votes, values = self.votes, self.training.inputs.vector("distinct_targets")
        voters = votes.voters(found, self.training.vector("train_label"))
        return estimate(votes.settings, votes.k, votes.rules, voters, values)
