"""Choosing what a formula leaves open, by running the loop. `choose.py` is the place to start."""
