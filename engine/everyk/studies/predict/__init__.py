"""TODO."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from everyk.options.base import Options
from everyk.options.own_rules import named_rule
from everyk.options.studies import RuleName, Scored, Voting


class Prediction(Scored, Voting):
    """One k and one rule, for rows that have no label."""

    k: int | None = Field(None, ge=1, description="The number of neighbours. By default the sweep's recommendation.")
    rule: Annotated[RuleName, BeforeValidator(named_rule)] | None = Field(
        None, description="The voting rule. By default the sweep's recommendation, or `majority` with `k` alone."
    )


class Assurance(Options):
    """What predictions say of how far to trust them."""

    calibrate: bool = Field(
        False, description="Turn the shares of the vote into probabilities, by leave-one-out on the training rows."
    )
    coverage: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Give each row a set of classes or an interval, which is right for this share of rows, as in 0.9.",
    )
    novelty: bool = Field(
        False,
        description="Give the share of training rows that lie nearer to their own neighbours. "
        "`calibrate` and `coverage` give it too.",
    )
    top: int | None = Field(None, ge=1, description="List only so many classes for each row: its likeliest.")

    @property
    def needs_record(self) -> bool:
        """Whether the training rows must be predicted too."""
        return self.calibrate or self.novelty or self.coverage is not None
