"""The algebra of terms, its parser, and the design that a model learns from data."""
