"""`python -m basisfit` is the command."""

from basisfit.cli import main

if __name__ == "__main__":
    main()
