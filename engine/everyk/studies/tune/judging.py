"""How a tuning chooses among values of k, rules, spaces and blends: by its score on the inner folds.

Squared errors break ties, of which a score such as accuracy has many.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from everyk.arrays import Array
from everyk.scoring.scores import SCORES, Block
from everyk.studies.tune.folds import EARLY, UNUSED, is_by_time
from everyk.studies.tune.knn import Knn
from everyk.voting.voters import Voters


@dataclass(frozen=True)
class Judge:
    """Scores candidates' answers for some queries. An answer is an estimate, or the right class's share of the vote."""

    knn: Knn
    score: str | None
    """None leaves the choice to the squared errors."""
    positive: int | None
    inner: Array
    """Each row's inner fold."""
    queries: Array

    @cached_property
    def training(self) -> Array:
        return np.flatnonzero(self.inner != UNUSED)

    def best(self, voters: Voters, k: tuple[int, ...], rules: tuple[str, ...], break_ties: bool) -> dict[str, Array]:
        """Return the best `k`, the position of its `rule`, and their `score`, `answers` and `errors`.

        Without `break_ties` the first of equals wins, as in a sweep.
        """
        m = len(self.queries)
        if self.knn.is_regression:
            answers = predicted = self.knn.estimate(voters, k, rules).reshape(m, -1)
        else:
            period = self.inner - EARLY if is_by_time(self.inner) else None
            votes = self.knn.classify(voters, k, rules, self.training, self.queries, period=period)
            answers, predicted = votes.support.reshape(m, -1), votes.predicted.reshape(m, -1)
        errors, scores = self.errors(answers), self._scores(answers, predicted)
        best = int(np.lexsort((break_ties * (errors**2).mean(axis=0).round(12), shortfalls(self.score, scores)))[0])
        at_k, rule = divmod(best, len(rules))
        chosen = {"k": k[at_k], "rule": rule, "score": scores[best], "answers": answers[:, best]}
        return {name: np.array(value) for name, value in chosen.items()} | {"errors": errors[:, best]}

    def errors(self, answers: Array) -> Array:
        """Return, by (query, candidate), the standardised residual, or the fraction of the vote that missed."""
        if self.knn.is_regression:
            return np.asarray((answers - self._truth[:, None]) / (self.knn.targets(self.training).std() or 1))
        return np.asarray((1 - answers) * np.sqrt(self._weight)[:, None])

    def losses(self, answers: Array) -> Array:
        """Return (query, candidate) terms whose means are least for the best candidate, to compare blends in pairs.

        The answers do not tell which class a blend predicts, so squared errors stand in for the scores that need it.
        """
        if self.score and (score := SCORES[self.score]).variable != "predicted":
            block = Block(self.queries, self._truth, answers)
            value, influence = score.compute([block], self.knn.labels, self.positive)
            if np.isfinite(value).all():
                return np.asarray(-score.scale.sign * (value + len(answers) * influence(block)))
        return self.errors(answers) ** 2

    def _scores(self, answers: Array, predicted: Array) -> Array:
        if self.score is None:
            return np.full(answers.shape[1], np.nan)
        if self.score == "accuracy":  # It counts class weights, or k would be too small for them to act.
            return np.asarray(np.average(predicted == self._truth[:, None], axis=0, weights=self._weight))
        score = SCORES[self.score]
        block = Block(self.queries, self._truth, predicted if score.variable == "predicted" else answers)
        return score.compute([block], self.knn.labels, self.positive)[0]

    @cached_property
    def _truth(self) -> Array:
        return self.knn.targets(self.queries)

    @cached_property
    def _weight(self) -> Array:
        return self.knn.class_weights(self.training, self.queries)


def shortfalls(score: str | None, values: Array) -> Array:
    """Rescale scores, so that less is better and rounding decides nothing. Those that are undefined all tie."""
    values = np.nan_to_num(values) * -(SCORES[score].scale.sign if score else 0)
    return np.asarray((values / (np.abs(values).max() or 1)).round(12))
