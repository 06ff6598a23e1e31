"""What the classifier and the regressor share: choosing by a sweep or a tuning, and answering with that choice."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import xarray as xr

from everyk.api.estimator import NeighboursEstimator
from everyk.api.kept_index import KeptIndex
from everyk.arrays import Array
from everyk.data import Examples
from everyk.data.preparation import encode_remembered_roles
from everyk.errors import EverykError, suggest
from everyk.execution.run import execute
from everyk.execution.schedulers import uses_cluster
from everyk.execution.steps import Study
from everyk.options import Location
from everyk.options.choices import SCORES, canonical_score
from everyk.options.running import Running
from everyk.search.neighbours import Neighbours
from everyk.studies.base.fitted_classifier import Votes
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.study_examples import Origin
from everyk.studies.predict.blending import member_settings
from everyk.studies.predict.steps import PredictStudy
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.steps import SweepStudy
from everyk.studies.tune import Tune
from everyk.studies.tune.blends import blend_answers
from everyk.studies.tune.steps import TuneStudy
from everyk.voting.voters import Voters


class SweepingEstimator(NeighboursEstimator):
    scoring: str
    scratch: Location | None = None  # For models that were pickled without one.
    tune: bool = False
    _chosen: Sweep
    _further: tuple[Sweep, ...] = ()
    """The members of a tuning's blend after the winner, which is `_chosen`."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_kept_further"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._kept_further = [KeptIndex(self._train, member) for member in self._further]

    def _options(self) -> dict[str, Any]:
        """The parameters, under the names of a sweep's options."""
        if self.scoring is not None and canonical_score(self.scoring) not in tuple(SCORES):
            raise EverykError(f"scoring: {self.scoring!r} is unknown. {suggest(str(self.scoring), SCORES)}")
        return {**self.get_params(deep=False), "score": self.scoring}

    def _choose(self, settings: Sweep, best: Callable[[xr.Dataset], tuple[int, str]], X: Any, groups: Any) -> None:
        """Sweep `_train`, and keep the k and rule that `best` finds in that sweep.

        The `groups`, and the roles that `X` remembers, decide who votes in the sweep. Every row votes for a new one.
        """
        for name in ("sweep_", "tuning_", "_further"):
            self.__dict__.pop(name, None)
        self._kept_further, roles = [], encode_remembered_roles(X, len(self._train), groups)
        if self.tune:
            self._tune(settings, roles)
            return
        data = self._study_data(settings, **roles)
        self.sweep_ = self._run(SweepStudy(data, settings))
        self.k_, self.rule_ = best(self.sweep_)
        rule = settings.rules[settings.rules.index(self.rule_)]  # With its function, if it is the user's own.
        self._chosen = settings.model_copy(update={"k": (self.k_,), "rules": (rule,)})
        self._kept = KeptIndex(self._train, self._chosen, data)

    def _tune(self, settings: Sweep, roles: dict[str, Any]) -> None:
        """Parameters that are at their defaults are left to the search."""
        defaults = Sweep.parse({})
        asked = Tune.parse({name: value for name, value in settings if value != dict(defaults).get(name)})
        data = StudyData(self._train.with_roles(**roles), None, asked, Origin())
        if asked.balances:
            settings = settings.model_copy(update={"class_weight": "balanced"})
        self.tuning_ = self._run(TuneStudy(data, asked, voting=settings))
        winner, *further = member_settings(self.tuning_, settings, {})
        assert winner.k is not None
        self.k_, self.rule_, self._chosen, self._further = winner.k[0], winner.rules[0], winner, tuple(further)
        self._kept, *self._kept_further = (KeptIndex(self._train, member) for member in (winner, *further))

    def _answers(self, X: Any, variable: str, answer: Callable[[Votes, Array, Voters], Array]) -> Array:
        """`answer(votes, positions, their voters)` for the rows of `X`; on a cluster, a prediction's `variable`."""
        batch = self._batch(X)
        return blend_answers(
            [self._answered(batch, kept, variable, answer) for kept in (self._kept, *self._kept_further)]
        )

    def _answered(
        self, batch: Examples, kept: KeptIndex, variable: str, answer: Callable[[Votes, Array, Voters], Array]
    ) -> Array:
        chosen = cast(Sweep, kept.settings)
        # A GPU may be the workers' alone.
        if (self.device == "cuda" or not kept.is_small(batch)) and uses_cluster(self._running()):
            data = StudyData(replace(self._train, columns=batch.columns), batch, chosen, Origin(), quiet=True)
            return np.asarray(self._run(PredictStudy(data, chosen))[variable])
        assert chosen.k is not None
        votes = Votes.of(kept.data, chosen, chosen.k, chosen.rules)

        def reduce(asked: Array, found: Neighbours) -> Array:
            return answer(votes, asked, votes.voters(found, self._train.label))

        return np.concatenate(kept.search(batch, votes.depth, self._budget(), reduce))

    def _usual_depth(self) -> int:
        return self.k_

    def _run(self, study: Study) -> xr.Dataset:
        return execute([(study, None)], self._running())[0]

    def _running(self) -> Running:
        return Running.parse({"device": self.device, "workers": self.workers, "scratch": self.scratch})
