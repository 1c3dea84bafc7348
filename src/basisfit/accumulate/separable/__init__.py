"""The engine for polynomials and Fourier series."""

#: The first rows of the workspace.
ONE, RESPONSE, WEIGHT = range(3)
