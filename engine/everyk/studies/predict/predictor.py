"""A training set and a batch, with the settings that were chosen for them."""

from collections.abc import Callable
from dataclasses import dataclass

import xarray as xr

from everyk.data import Examples
from everyk.execution.run import execute
from everyk.execution.schedulers import Progress
from everyk.options.running import Running
from everyk.studies.base.answers import Answering
from everyk.studies.base.study_data import StudyData
from everyk.studies.predict.blending import blend
from everyk.studies.predict.steps import PredictStudy
from everyk.studies.sweep import Sweep


@dataclass(frozen=True)
class Predictor:
    members: list[tuple[StudyData, Sweep]]
    """One, or those of a tuning's blend with the winner first. The settings name one k and one rule."""
    running: Running
    progress: Progress | None = None

    @property
    def data(self) -> StudyData:
        return self.members[0][0]

    def on(self, train: Examples, batch: Examples) -> "Predictor":
        """The same settings on other rows."""
        members = [(StudyData(train, batch, own, data.origin, quiet=True), own) for data, own in self.members]
        return Predictor(members, self.running, self.progress)

    def each(self, reduction: Callable[..., Answering] | None = None) -> list[xr.Dataset]:
        """Each member's result for the batch; in a dry run, its needs. `reduction` is as for `PredictStudy`."""
        studies = [(PredictStudy(data, own, reduction), None) for data, own in self.members]
        return execute(studies, self.running, self.progress)

    def answers(self, reduction: Callable[..., Answering] | None = None) -> xr.Dataset:
        """The members' blend; in a dry run, the winner's needs."""
        results = self.each(reduction)
        return results[0] if self.running.dry_run or len(results) == 1 else blend(results)
