"""From a summary to coefficients. Sees arrays and callables only."""
