"""How a file or a DataFrame becomes labelled examples."""

from pydantic import Field

from everyk.options.base import Names, Options


class Reading(Options):
    """Options that every command which opens data takes."""

    target: str | None = Field(
        None, description="The class column. By default `class`, `label` or `target`, else the last."
    )
    group: str | None = Field(
        None, description="A column whose equal values, such as one patient's, never vote for each other."
    )
    id: str | None = Field(None, description="A column that names the examples; it is carried into every output.")
    drop: Names = Field((), description="Columns to leave out.")
