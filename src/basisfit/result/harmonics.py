"""A Fourier series as amplitudes and phases."""

import numpy as np

from basisfit.core.arrays import Matrix, Vector


def polar_form(coef: Vector, root: Matrix, variance: float) -> dict[str, tuple[float, ...]]:
    """Fields of a term's record, from its sines and cosines in turn, whose covariance is variance · root rootᵀ."""
    amplitudes, phases = np.hypot(coef[::2], coef[1::2]), np.arctan2(coef[::2], coef[1::2])
    # An error along the pair of coefficients changes the amplitude, and one across it the phase.
    sines, cosines = np.sin(phases)[:, None], np.cos(phases)[:, None]
    along, across = sines * root[::2] + cosines * root[1::2], cosines * root[::2] - sines * root[1::2]
    with np.errstate(all="ignore"):
        found = {
            "amplitudes": amplitudes,
            "phases": phases,
            "amplitudes_stderr": np.sqrt(variance * np.vecdot(along, along)),
            "phases_stderr": np.sqrt(variance * np.vecdot(across, across)) / amplitudes,
        }
    return {name: tuple(values.tolist()) for name, values in found.items()}
