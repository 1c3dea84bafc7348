"""Owns the passes over the data and picks the method."""
