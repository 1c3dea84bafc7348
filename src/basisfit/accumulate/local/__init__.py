"""The engine for splines and factors."""
