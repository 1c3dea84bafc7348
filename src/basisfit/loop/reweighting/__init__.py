"""Iteratively reweighted least squares: `optima.py` for a robust loss, and `scoring.py` for a family."""
