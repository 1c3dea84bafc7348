"""Iteratively reweighted least squares, for a robust loss."""
