"""The studies. Each checks its input, lays out its result, and names the steps that fill it."""
