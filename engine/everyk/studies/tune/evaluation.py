"""Testing what a tuning chose, and the models beside it, on the rows of one outer fold."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array, pieces
from everyk.metrics.fitted import FittedMetric
from everyk.studies.tune.baselines import baseline_answers
from everyk.studies.tune.blends import blend_answers, winning_class
from everyk.studies.tune.labelled_rows import under
from everyk.studies.tune.search import DEFAULT_RULES, Arrays, Search

PEER_ROWS, PEER_VALUES = 20_000, 1 << 23


def peer_rows(columns: int) -> int:
    """The most training rows that a peer learns from."""
    return min(PEER_ROWS, max(2000, PEER_VALUES // columns))


@dataclass(frozen=True)
class FoldTests:
    """Each method is a step. It returns the positions of some examples as `at`, and their answers by model."""

    search: Search
    fold: int
    block: int

    def tuned(self, at: int, chosen: Arrays) -> Arrays:
        """The blend and the winner, on a block's examples."""
        search, (examples, asked) = self.search, self._held_out(at)
        if not len(asked):
            return {}
        members = np.argsort(chosen["place"])[: chosen["blended"].sum()]
        metrics = (under(search.metric(search.spaces[each]), chosen["weight"][each]) for each in members)
        votes = zip(metrics, chosen["best_k"][members].tolist(), chosen["best_rule"][members], strict=True)
        answers, predicted = zip(
            *(self._answer(metric, asked, k, search.rules[r]) for metric, k, r in votes), strict=True
        )
        blend = blend_answers(answers)
        verdict = None if predicted[0] is None else winning_class(blend, predicted[0])
        return self._kept(examples, asked, [(blend, verdict), (answers[0], predicted[0])])

    def default(self, at: int, without: list[list[int]], chosen: Arrays) -> Arrays:
        """The default neighbours, on a block's examples, without each of some sets of columns."""
        search, (examples, asked), answers = self.search, self._held_out(at), []
        if not len(asked):
            return {}
        for columns in without:
            weights = search.given
            weights[columns] = 0
            answer = self._answer(
                under(search.metric(None), weights), asked, int(chosen["k"]), DEFAULT_RULES[chosen["rule"]]
            )
            answers.append(self._kept(examples, asked, [answer]))
        return {name: examples if name == "at" else np.hstack([own[name] for own in answers]) for name in answers[0]}

    def peer(self, name: str) -> Arrays:
        """On all the fold's examples."""
        search, rows, (examples, asked) = self.search, self.search.rows, self._held_out(None)
        training = search.drawn(search.training, peer_rows(search.options.n_columns))
        columns, target = np.flatnonzero(search.given), rows.target(training)
        numeric, new = int((columns < search.options.n_numeric).sum()), pieces(rows.inputs.matrix("train"), asked)
        given = (rows.values(training)[:, columns], numeric, target, rows.worth(training, training))
        parts, done = [], 0
        for answer in baseline_answers(name, *given, (piece[:, columns] for piece in new), rows.voting.seed):
            own, done, predicted = slice(done, done + len(answer)), done + len(answer), None
            if not rows.is_regression:
                shares = np.zeros((len(answer), rows.labels))
                shares[:, np.unique(target)] = answer
                answer, predicted = shares, shares.argmax(axis=1)
            parts.append(self._kept(examples[own], asked[own], [(answer, predicted)]))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _held_out(self, block: int | None) -> tuple[Array, Array]:
        """Their positions among the examples, and in the matrix."""
        inputs, start = self.search.rows.inputs, 0 if block is None else block * self.block
        fold = inputs.vector("example_fold")[start : None if block is None else start + self.block]
        examples = start + np.flatnonzero(fold == self.fold)
        return examples, inputs.vector("example_position")[examples]

    def _answer(self, metric: FittedMetric, asked: Array, k: int, rule: str) -> tuple[Array, Array | None]:
        """The estimates; or the classes' shares, and the verdicts."""
        rows, training = self.search.rows, self.search.training
        voters = rows.voters(metric, training, asked, k, (rule,))
        if rows.is_regression:
            return rows.estimate(voters, (k,), (rule,))[:, 0, 0], None
        verdicts = rows.vote(voters, (k,), (rule,), training, asked, shares=True)
        return verdicts.shares, verdicts.predicted[:, 0, 0]

    def _kept(self, examples: Array, asked: Array, answers: list[tuple[Array, Array | None]]) -> Arrays:
        if self.search.rows.is_regression:
            return {"at": examples, "estimate": np.stack([estimate for estimate, _ in answers], axis=1)}
        label, predicted = self.search.rows.label[asked], np.array([verdict for _, verdict in answers]).T
        support = np.stack([shares[np.arange(len(label)), label] for shares, _ in answers], axis=1)
        return {"at": examples, "predicted": predicted, "correct": predicted == label[:, None], "support": support}


def gathered(start: int, stop: int, folds: int, *tested: Arrays) -> Arrays:
    """A block's answers, from each fold's results for the first models, then each fold's for the next, and so on."""
    by_model = []
    for first in range(0, len(tested), folds):
        parts = [part for part in tested[first : first + folds] if part]
        at = np.concatenate([part["at"] for part in parts])
        order = np.argsort(at)
        order = order[(start <= at[order]) & (at[order] < stop)]
        by_model.append(
            {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0].keys() - {"at"}}
        )
    return {name: np.hstack([own[name] for own in by_model]) for name in by_model[0]}
