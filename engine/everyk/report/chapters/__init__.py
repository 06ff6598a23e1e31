"""A file for each study, which is a `report.parts.Chapter`."""
