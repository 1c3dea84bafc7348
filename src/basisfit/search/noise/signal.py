"""Telling a pattern that is signal from correlated noise.

The likelihood of a smooth term cannot do it alone: its prior suits neither a narrow peak nor a fast wave, and
noise that is strong enough can explain either more cheaply.
"""

import math

import numpy as np

from basisfit.core.arrays import Matrix, Vector

#: Noise is spread over the rows. A pattern of this kurtosis is confined to a few.
CONFINED = 8.0
#: A spectral line stands this many times log n above the spectrum of the noise, and holds this share of the pattern.
LINE, LINE_SHARE = 4.0, 0.25
#: A spectrum that ends at some frequency must raise twice the log likelihood by this much.
DECISIVE = 8.0
BANDS = 60


def is_signal(ordered: Vector) -> bool:
    """Whether these residuals, in order of time, hold a cycle, a local feature, or a curve too smooth for noise."""
    n = len(ordered)
    ordered = ordered - ordered.mean()
    power = np.abs(np.fft.rfft(np.append(ordered, ordered[::-1])))[1:n] ** 2 / (
        4 * n
    )  # The cosine transform.
    if not power.any():
        return False
    angles = np.arange(1, n) * (math.pi / n)
    starts = np.unique(np.geomspace(1, n, BANDS, endpoint=False).astype(int)) - 1
    counts = np.diff(starts, append=n - 1)
    banded, middles = (np.add.reduceat(each, starts) / counts for each in (power, angles))
    corners = np.geomspace(math.pi / n, 4, 24)[:, None]

    def fitted(shape: Matrix) -> tuple[float, int, float, float]:
        """Whittle's −2 log likelihood at the best corner and height, with those and the white part."""
        heights = np.geomspace(0.1, 1e9, 24)[:, None, None]
        spectra = 1 + heights * shape
        whites = (banded / spectra) @ counts / (n - 1) + 1e-300
        scores = (n - 1) * np.log(whites) + np.log(spectra) @ counts
        best = np.unravel_index(scores.argmin(), scores.shape)
        return float(scores[best]), int(best[1]), float(heights[best[0], 0, 0]), float(whites[best])

    def lorentzian(at: Vector) -> Matrix:
        return 1 / (1 + (2 * np.sin(at / 2) / corners) ** 2)

    # Noise may be smoothed once or twice over, as by a sensor's lag.
    (score, corner, height, white), order = min((fitted(lorentzian(middles) ** k), k) for k in (1, 2))
    if fitted(1 / (1 + (middles / corners) ** 12))[0] < score - DECISIVE:
        return True
    shared = height * lorentzian(angles)[corner] ** order
    pairs = np.convolve(power, [1, 1, 1], "same")  # A wave falls in neighbouring cosines, whatever its phase.
    lines = pairs > 3 * LINE / 2 * math.log(n) * white * (1 + shared)
    if pairs[lines].sum() / 3 > LINE_SHARE * (power.sum() - white * n) > 0:
        return True
    # Wiener's filter leaves the pattern without the white part.
    spectrum = np.fft.rfft(np.append(ordered, ordered[::-1]))
    spectrum[1:n] *= shared / (1 + shared)
    squares = np.fft.irfft(spectrum)[:n] ** 2
    return bool(np.mean(squares**2) > CONFINED * np.mean(squares) ** 2)
