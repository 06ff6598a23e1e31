"""Jobs: a TOML file of studies, run side by side into one folder of stores, tables and a report."""
