"""The program: `everyk`, or `python -m everyk`."""

import atexit
import gc


def start() -> None:
    """Run the command that the program's arguments name."""
    # A short run spends a fifth of its time searching the libraries' modules for garbage, as they load and at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from everyk.cli import main

    main()


if __name__ == "__main__":
    start()
