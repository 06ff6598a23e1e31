"""The option `copies`, of every study that evaluates rows by the votes of others."""

from typing import Annotated, ClassVar

from pydantic import Field

from everyk.options import Options, one_of


class CopyOptions(Options):
    """The option that says whether a row's copies may vote for it when it is evaluated."""

    needs_whole_folds: ClassVar[bool] = False
    """Whether the study can keep copies apart only if they lie in one of the user's folds."""

    copies: Annotated[str, one_of(("auto", "vote", "apart"))] = Field(
        "auto",
        description="Exact and near copies of a row: `vote` lets them vote for it. `apart` does not, and does not "
        "score test rows that copy a training row. `auto` is `apart`, except for rows that repeat by chance.",
    )
