"""From a tidy table to the sheets that a reader sees: laid out as in the papers, in percent."""
