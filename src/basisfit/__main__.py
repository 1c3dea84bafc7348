"""`python -m basisfit` is the command."""

from basisfit.cli import run

if __name__ == "__main__":
    run()
