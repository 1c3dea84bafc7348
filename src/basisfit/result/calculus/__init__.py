"""Derivatives, integrals and roots of the fitted curve."""
