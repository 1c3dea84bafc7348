"""The engine for polynomials and Fourier series."""
