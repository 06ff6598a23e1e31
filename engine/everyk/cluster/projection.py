"""What a run would need, for `dry_run`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

from everyk.cluster.inputs import Inputs
from everyk.cluster.schedulers import Scheduler

if TYPE_CHECKING:
    pass

from everyk.cluster.run import matrix_bytes, to_stage
from everyk.cluster.study import Study


def projection(study: Study, scheduler: Scheduler) -> xr.Dataset:
    budget = scheduler.budget
    layout = replace(study.layout, chunks=study.chunks(budget))
    cost = study.cost(budget, layout)
    figures = {
        "tasks": len(study.steps(Inputs(budget, study.arrays), layout)),
        "threads": budget.threads,
        "block": layout.chunks["example"],
        "process_memory": cost.kept + budget.sharing * cost.task,
        "result_bytes": layout.nbytes,
        "scratch_bytes": sum(map(matrix_bytes, to_stage(study, scheduler).values())),
        "operations": cost.operations,
    }
    return xr.Dataset(figures, attrs={name: layout.attrs[name] for name in ("dataset", "study")})
