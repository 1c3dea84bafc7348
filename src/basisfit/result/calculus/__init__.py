"""Derivatives, integrals and roots of the fitted curve."""

from basisfit.result.calculus.derivatives import derivative
from basisfit.result.calculus.integrals import integral

__all__ = ["derivative", "integral"]
