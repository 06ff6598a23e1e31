"""What the classifier and the regressor share: choosing k and a rule by a sweep, and answering with them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from everyk.api.estimator import NeighboursEstimator
from everyk.api.kept_index import KeptIndex
from everyk.arrays import Array
from everyk.cluster.choosing import uses_cluster
from everyk.cluster.execution import execute
from everyk.cluster.run import Location
from everyk.cluster.study import Study
from everyk.datasets.remembered import role_fields
from everyk.errors import EverykError, suggest
from everyk.options.choices import SCORES
from everyk.options.running import Running
from everyk.options.studies import Sweep
from everyk.search.neighbours import Neighbours
from everyk.studies.fitted_classifier import Votes
from everyk.studies.predict import PredictStudy
from everyk.studies.study_data import StudyData
from everyk.studies.study_examples import Origin
from everyk.studies.sweep import SweepStudy
from everyk.voting.voters import Voters


class SweepingEstimator(NeighboursEstimator):
    scoring: str
    scratch: Location | None = None  # For models that were pickled without one.
    _chosen: Sweep

    def _options(self) -> dict[str, Any]:
        """The parameters, under the names of a sweep's options."""
        if self.scoring is not None and self.scoring not in tuple(SCORES):
            raise EverykError(f"scoring: {self.scoring!r} is unknown. {suggest(str(self.scoring), SCORES)}")
        return {**self.get_params(deep=False), "score": self.scoring}

    def _choose(self, settings: Sweep, best: Callable[[xr.Dataset], tuple[int, str]], X: Any, groups: Any) -> None:
        """Sweep `_train`, and keep the k and rule that `best` finds in that sweep.

        The `groups`, and the roles that `X` remembers, decide who votes in the sweep. Every row votes for a new one.
        """
        data = self._study_data(settings, **role_fields(X, len(self._train), groups))
        self.sweep_ = self._run(SweepStudy(data, settings))
        self.k_, self.rule_ = best(self.sweep_)
        rule = settings.rules[settings.rules.index(self.rule_)]  # With its function, if it is the user's own.
        self._chosen = settings.model_copy(update={"k": (self.k_,), "rules": (rule,)})
        self._kept = KeptIndex(self._train, self._chosen, data)

    def _answers(self, X: Any, variable: str, answer: Callable[[Votes, Array, Voters], Array]) -> Array:
        """`answer(votes, positions, their voters)` for the rows of `X`; on a cluster, a prediction's `variable`."""
        batch, chosen = self._batch(X), self._chosen
        # A GPU may be the workers' alone.
        if (self.device == "cuda" or not self._kept.is_small(batch)) and uses_cluster(self._running()):
            data = StudyData(replace(self._train, columns=batch.columns), batch, chosen, Origin(), quiet=True)
            return np.asarray(self._run(PredictStudy(data, chosen))[variable])
        assert chosen.k is not None
        votes = Votes.of(self._kept.data, chosen, chosen.k, chosen.rules)

        def reduce(asked: Array, found: Neighbours) -> Array:
            return answer(votes, asked, votes.voters(found, self._train.label))

        return np.concatenate(self._kept.search(batch, votes.depth, self._budget(), reduce))

    def _usual_depth(self) -> int:
        return self.k_

    def _run(self, study: Study) -> xr.Dataset:
        return execute([(study, None)], self._running())[0]

    def _running(self) -> Running:
        return Running.parse({"device": self.device, "workers": self.workers, "scratch": self.scratch})
