"""Every option, declared once. The command line, job files, the Python functions and the docs all read these models.

Nothing here imports NumPy, so that `--help` and a mistyped option answer at once.
"""
