"""The one loop that fits a formula whose sizes are given. `settle.py` is the place to start."""
