"""Fits that use what the user knows: outliers, shapes, fixed points and few terms."""
