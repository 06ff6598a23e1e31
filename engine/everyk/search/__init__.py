"""The exact search of rows in memory. A back end shortlists; one ranking measures, sorts and proves."""
