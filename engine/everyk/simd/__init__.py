"""What every compiled kernel builds on: compiling and caching, vector instructions, and threads."""
