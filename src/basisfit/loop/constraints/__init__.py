"""Fixed points and shapes."""
