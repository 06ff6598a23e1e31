"""What every compiled kernel builds on: compiling and caching, and vector instructions."""
