"""Least squares on basis functions: polynomials, Fourier series, splines and kernels.

>>> import basisfit as bf
>>> bf.fit("poly(x, 2)", [0, 1, 2, 3], [1, 2, 5, 10]).equation()
'y = 1 + x^2'
"""

from basisfit.dictionary import learn_basis
from basisfit.errors import BasisfitError, BasisfitWarning
from basisfit.fitted import Fit, load
from basisfit.fitting.approximation import approximate
from basisfit.fitting.compare import compare
from basisfit.fitting.fit import design_matrix, fit
from basisfit.fitting.groups import fit_groups
from basisfit.fitting.interpolate import interpolate
from basisfit.fitting.many import fit_many
from basisfit.fitting.suggest import suggest
from basisfit.io import read
from basisfit.model.vocabulary import (
    custom,
    decay,
    factor,
    fourier,
    interpolant,
    kernel,
    lowrank,
    offset,
    peaks,
    poly,
    random,
    rational,
    segments,
    sigmoid,
    spline,
)

__all__ = [
    "BasisfitError",
    "BasisfitWarning",
    "Fit",
    "approximate",
    "compare",
    "custom",
    "decay",
    "design_matrix",
    "factor",
    "fit",
    "fit_groups",
    "fit_many",
    "fourier",
    "interpolant",
    "interpolate",
    "kernel",
    "learn_basis",
    "load",
    "lowrank",
    "offset",
    "peaks",
    "poly",
    "random",
    "rational",
    "read",
    "segments",
    "sigmoid",
    "spline",
    "suggest",
]
