"""`python -m everyk`."""

from everyk.cli import main

if __name__ == "__main__":
    main()
