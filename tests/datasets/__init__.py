"""A package, so that Hugging Face's `datasets`, which the benchmarks install, cannot take its name."""
