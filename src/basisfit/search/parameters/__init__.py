"""Finding the parameters of equations and named terms, with no starting values."""
