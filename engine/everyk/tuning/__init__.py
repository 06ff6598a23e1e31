"""What `tune` learns from labels, on plain arrays: weights of columns, blends, and the models it is held against."""
