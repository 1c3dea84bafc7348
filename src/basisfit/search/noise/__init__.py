"""Finding the noise model. `find.py` is the place to start."""
