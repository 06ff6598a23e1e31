"""What a study prints when it ends."""

from importlib import import_module
from typing import Any

import xarray as xr

from everyk.schema import UNCHECKED, is_checked
from everyk.tables.formats import Sheet, rendered
from everyk.tables.runs import Run


def summary(result: xr.Dataset, score: str | None = None, positive: Any = None) -> str:
    """The study's main table and its verdict, without a last line break."""
    run = Run(result, None, score, positive)
    sheets = list(import_module(f"everyk.tables.summaries.{run.chapter}").sheets(run))
    return rendered(sheets if is_checked(result) else [*sheets, Sheet(notes=(UNCHECKED,))])
