"""The systems that pass a curve through every row."""
