"""What a fit found, and what can be computed from it."""
