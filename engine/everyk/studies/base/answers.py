"""The reductions of a sweep and of a prediction, for each kind of target."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.options.choices import SCORES_OF_ALL_CLASSES, CustomRule
from everyk.schema import Variable
from everyk.search.neighbours import Neighbours
from everyk.studies.base.fitted_classifier import FittedClassifier, Votes
from everyk.studies.base.fitted_regressor import FittedRegressor
from everyk.studies.base.study_examples import StudyExamples
from everyk.voting.shuffles import shuffle_count
from everyk.voting.tied_classes import edge_as_text
from everyk.voting.votes import code_dtype

ANSWERS = {
    "predicted": Variable(("example",), "the predicted class, as a position in class_name; -1 where undecided"),
    "probability": Variable(("example", "class_name"), "the class's share of the vote"),
    "estimate": Variable(("example",), "the estimate of the target"),
    "distance": Variable(("example",), "the distance to the nearest training row"),
    "closeness": Variable(("example", "class_name"), "from 1 for the class of the nearest row, to 0 for a far class"),
    "spread": Variable(("example",), "how far the neighbours' targets lie from the estimate"),
    "voter": Variable(("example", "nth"), "a neighbour's position among the training rows"),
    "voter_distance": Variable(("example", "nth"), "the distance to that neighbour"),
    "weight": Variable(("example", "nth"), "that neighbour's share of the vote"),
    "voters": Variable(("example",), "the rows that vote: k, and any that tie with the k-th"),
}
"""The variables of a prediction."""


class Answering(Votes):
    """A reduction that can say what it adds to a result."""

    @property
    def computed(self) -> dict[str, Any]:
        """The type of each variable that it returns."""
        raise NotImplementedError

    def known(self) -> dict[str, Array]:
        """The coordinates of its own."""
        return {}

    def arrays(self, data: StudyExamples) -> dict[str, Array]:
        """What its tasks read, besides the examples."""
        return {}

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        raise NotImplementedError

    @property
    def _listed(self) -> dict[str, Any]:
        return {"neighbour": np.int32, "distance": np.float64}

    def _lists(self, training: TrainingRows, found: Neighbours) -> dict[str, Array]:
        return {"neighbour": training.numbers(found.row[:, : self.k[-1]]), "distance": found.distance[:, : self.k[-1]]}


@dataclass(frozen=True)
class EveryVote(Answering):
    """The sweep of classes. `tables.bound` lets the neighbours vote again, so this keeps what it will need for that.

    That is the next distance for kernels, and the classes of further ties for scores that need every class's share.
    A store keeps no function, so rules of one's own cast those votes now.
    """

    @property
    def own_rules(self) -> tuple[str, ...]:
        return tuple(rule for rule in self.rules if isinstance(rule, CustomRule))

    @property
    def keeps_ties(self) -> bool:
        return self.classes > 2 and getattr(self.settings, "score", None) in SCORES_OF_ALL_CLASSES

    @property
    def query_bytes(self) -> int:
        shuffled = (1 + shuffle_count(self.examples)) * len(self.own_rules)
        return super().query_bytes + len(self.k) * (8 * self.sees_next + 2 * shuffled)

    @property
    def computed(self) -> dict[str, Any]:
        verdicts = {"correct": bool, "predicted": code_dtype(self.classes), "support": np.float64}
        further: dict[str, Any] = {"next_distance": np.float64} if self.sees_next else {}
        further |= {"tied_classes": object} if self.keeps_ties else {}
        return verdicts | self._listed | further | ({"shuffled": bool} if self.own_rules else {})

    def known(self) -> dict[str, Array]:
        own = {"own_rule": np.array(self.own_rules), "shuffle": np.arange(1 + shuffle_count(self.examples))}
        return own if self.own_rules else {}

    def arrays(self, data: StudyExamples) -> dict[str, Array]:
        rng, parts = np.random.default_rng(self.settings.seed), {"train": data.train, "test": data.test}
        return {
            f"{name}_shuffled": rng.permutation(part.label) for name, part in parts.items() if part and self.own_rules
        }

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        verdicts = FittedClassifier(training, self).vote(found, source, asked)
        answers = self._lists(training, found) | {
            "correct": verdicts.predicted == training.inputs.vector(f"{source}_label")[asked, None, None],
            "predicted": verdicts.predicted.astype(code_dtype(self.classes)),
            "support": verdicts.support,
        }
        if self.sees_next:
            voters = self.voters(found, training.vector("train_label"))
            answers["next_distance"] = np.stack([voters.after(k) for k in self.k], axis=1)
        if self.keeps_ties:
            answers["tied_classes"] = edge_as_text(self.voters(found, training.vector("train_label")).edge)
        if self.own_rules:
            again = replace(self, settings=self.settings.model_copy(update={"ties": "order"}), rules=self.own_rules)
            shuffles = range(1 + shuffle_count(self.examples))
            right = [FittedClassifier(training, again).is_right(found, source, asked, each) for each in shuffles]
            answers["shuffled"] = np.stack(right, axis=-1)
        return answers


class EveryEstimate(Answering):
    """The sweep of numbers."""

    @property
    def computed(self) -> dict[str, Any]:
        return {"estimate": np.float64} | self._listed

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        return {"estimate": FittedRegressor(training, self).estimate(found)} | self._lists(training, found)


class OneVote(Answering):
    """The prediction of classes."""

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 8 * self.classes

    @property
    def computed(self) -> dict[str, Any]:
        return {"predicted": code_dtype(self.classes), "probability": np.float64, "distance": np.float64}

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        verdicts = FittedClassifier(training, self).vote(found, source, asked, shares=True)
        return {
            "predicted": verdicts.predicted[:, 0, 0],
            "probability": verdicts.shares,
            "distance": found.distance[:, 0],
        }


class OneEstimate(Answering):
    """The prediction of numbers."""

    @property
    def computed(self) -> dict[str, Any]:
        return {"estimate": np.float64, "distance": np.float64}

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        return {"estimate": FittedRegressor(training, self).estimate(found)[:, 0, 0], "distance": found.distance[:, 0]}


class Reductions(NamedTuple):
    sweep: type[Answering]
    prediction: type[Answering]


REDUCTIONS = {"classes": Reductions(EveryVote, OneVote), "numbers": Reductions(EveryEstimate, OneEstimate)}
"""By `Examples.target_kind`."""
