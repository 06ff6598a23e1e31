"""The quickest run that has several chunks, and ways to stop one."""

from functools import cache

from studies_in_small import run, table


def sweep(out, k=1, progress=None, **running):
    return run("sweep", table(60), out, progress, {"k": k}, **{"block": 20, "workers": 1} | running)


@cache
def expected(k=1):
    return sweep(None, k)


def interrupt_at(block):
    """Stops the sweep above after so many blocks, each of which takes two tasks."""
    return interrupt_after(2 * block)


def interrupt_after(tasks):
    def progress(done, total):
        if done == tasks:
            raise KeyboardInterrupt

    return progress
