"""What `tune` learns from labels, on plain arrays: weights of columns, blends, and the models that it is held against."""
