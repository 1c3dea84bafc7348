"""Random terms that could take a curve for themselves, since its inputs change little within their levels."""

from collections.abc import Iterable

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Indices
from basisfit.data.batch import Batch
from basisfit.data.recipe import label_key

#: Levels compete if their means hold more than this share of the variance of an input.
MOST_TAKEN = 0.25


def codes_of(random: Basis, rows: Batch) -> Indices:
    return np.asarray(rows.values[label_key(random.inputs[0])].codes)


def competes(basis: Basis, curves: Iterable[Basis], rows: Batch) -> bool:
    """Whether it is such a term for any of these bases."""
    if not basis.random:
        return False
    counts = np.maximum(np.bincount(codes := codes_of(basis, rows)), 1)
    for curve in curves:
        numbers = [rows.values[x.text] for x in curve.inputs]
        for x in (*numbers, *(rows.values[label_key(x)].codes for x in curve.labels())):
            if np.sum(np.bincount(codes, x - x.mean()) ** 2 / counts) > MOST_TAKEN * rows.size * x.var():
                return True
    return False
