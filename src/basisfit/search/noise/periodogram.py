"""A series' power at each frequency, beside the power that noise of each time constant would have there.

A curve can only add to the few slowest components, so those are kept one by one, as functions of the time (Müller and
Watson 2008). The rest are pooled in bands. What noise gives each is exact for any times, series and fitted columns.
"""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.noise.serial import Serial, memory_range, outlasting, usual_step
from basisfit.search.noise.likelihood import Evidence, Likelihood, slope_wave

#: The slow components are three times as many as the curve's degrees of freedom, within these bounds.
LEAST_SLOW, MOST_SLOW = 24, 120
#: The first few are polynomials, or a curve's slopes at its ends would leak into every cosine.
POLYNOMIALS = 4
#: A smooth term is slow if they hold this share of it.
SLOW_SHARE = 0.8
#: One of other inputs than the time is no noise if it has this many times the variance of the residuals.
PLAIN_EFFECT = 2.0
#: Each band is this many times as wide as the last.
BAND_RATIO = 1.35
#: As logarithms: how far apart the time constants are, and by how much the last outlasts the series.
SPACING, BEYOND = 0.5, 1.0
#: A memory beyond this share of the series leaves its level no less sure than that one does.
LEVELLED = 0.75
#: A memory of this many times the longest is a constant.
FOREVER = 1e9


class Periodogram(NamedTuple):
    #: Of each slow component and then each band: its mean square, and how many components it has.
    powers: Vector
    counts: Vector
    #: How many half waves each slow component has.
    ranks: Indices
    #: The time constants, and the usual time between rows.
    memories: Vector
    step: float
    #: The share of each that is left out as a constant. A walk's level is not infinitely far from the curve, but about
    #: as far as if it had started there.
    constants: Vector
    #: (parts × bands), and for a slope: the variance from a white part, and then from a part with each memory.
    variances: Matrix
    slopes: Vector

    @staticmethod
    def of(likelihood: Likelihood, found: Evidence, times: Vector, scales: Vector) -> "Periodogram":
        """Of what that fit leaves, with its slow smooth terms put back. The rows were multiplied by these `scales`."""
        line = found.correlation
        assert isinstance(line, Serial)
        columns, penalised, gaps = likelihood.values[:-1], likelihood.diagonals > 0, likelihood.gaps
        plain = _orthonormal(columns[~penalised.any(axis=0)])
        count = min(max(int(3 * found.fit.edf), LEAST_SLOW), MOST_SLOW)
        slow, ranks = _own_parts(_unit(_waves(times, count) * scales), plain)
        smooths, residuals = _less(penalised * found.fit.theta @ columns, plain), likelihood.residuals(found)
        shown, sizes = smooths @ slow.T, np.vecdot(smooths, smooths)
        timed = likelihood.timed is not None and (penalised & likelihood.timed).any(axis=1)
        in_doubt = timed | (sizes < PLAIN_EFFECT * residuals @ residuals)
        components = slow @ residuals + (in_doubt & (np.vecdot(shown, shown) > SLOW_SHARE * sizes)) @ shown
        powers, counts, quick = _banded(residuals, np.vstack([plain, slow]), count)

        shortest, longest = memory_range(gaps)
        memories = np.exp(np.arange(longest + outlasting(gaps) + BEYOND, shortest + 0.8, -SPACING)[::-1])
        constants = np.maximum(1 - LEVELLED * math.exp(longest) / memories, 0) * np.isfinite(gaps[1:]).all()
        probes = np.vstack([slow, quick, _unit(slope_wave(len(gaps)))])
        spreads = replace(line, memories=tuple(memories)).spreads(probes, gaps)
        variances = np.vstack([np.ones(len(probes)), spreads - np.outer(constants, probes.sum(axis=1) ** 2)])
        powers, counts = np.append(components**2, powers), np.append(np.ones(len(slow)), counts)
        step = usual_step(gaps)
        return Periodogram(
            powers, counts, ranks, memories, step, constants, variances[:, :-1], variances[:, -1]
        )

    def noise(self, line: Serial, parts: Vector) -> tuple[Serial, float]:
        """The correlation along this line that has these variances of its parts, and its whole variance."""
        shared = np.append(parts[1:], -parts[1:] @ self.constants)
        memories, variance = (*self.memories, FOREVER * self.memories[-1]), float(parts[0] + shared.sum())
        white, shares = parts[0] / variance, tuple(shared / shared.sum())
        return Serial(line.time, line.by, white=white, memories=memories, shares=shares), variance


def _waves(times: Vector, count: int) -> Matrix:
    u = (times - times.min()) / (np.ptp(times) or 1)
    waves = np.polynomial.chebyshev.chebvander(np.cos(math.pi * (u + (0.5 - u) / len(u))), count - 1).T
    waves[:POLYNOMIALS] = np.polynomial.legendre.legvander(2 * u - 1, POLYNOMIALS - 1).T
    return waves[: len(np.unique(times))]


def _own_parts(waves: Matrix, plain: Matrix) -> tuple[Matrix, Indices]:
    """Of those waves that the `plain` columns leave, what the slower ones do not hold; and which they are."""
    waves = _less(waves, plain)
    ranks = np.flatnonzero(np.vecdot(waves, waves) > 0.4)[: waves.shape[1] - len(plain)]
    parts, triangle = np.linalg.qr(waves[ranks].T)
    own = np.abs(triangle.diagonal()) > 1e-6
    return parts.T[own], ranks[own]


def _banded(residuals: Vector, taken: Matrix, slow: int) -> tuple[Vector, Vector, Matrix]:
    """For each band of the cosine transform that is mostly not `taken`: its power, its count and a typical member."""
    n, rest = len(residuals), _less(residuals, taken)
    powers = np.abs(np.fft.rfft(np.append(rest, rest[::-1]))[:n]) ** 2 / (2 * n)
    powers[0] /= 2
    starts, members = _bands(n, slow)
    members = _less(members, taken)
    counts = np.vecdot(members, members)
    left = counts > 0.5 * np.diff(starts, append=n)
    return np.add.reduceat(powers, starts)[left] / counts[left], counts[left], _unit(members[left])


@lru_cache(maxsize=2)
def _bands(n: int, slow: int) -> tuple[Indices, Matrix]:
    """Where each starts, and the sum of its cosines with random signs, whose variance is about the sum of theirs.

    One starts just after the `slow` components, since a band that they took most of would be lost.
    """
    edges = 1, min(slow, n) + 1, n + 1
    pieces = (np.geomspace(a, b, math.ceil(math.log(b / a, BAND_RATIO)), False) for a, b in pairwise(edges))
    starts = np.unique((np.concatenate([*pieces]) + 1e-9).astype(int)) - 1
    k = np.arange(n)
    signs = np.random.default_rng(0).choice([-1, 1], n) * np.exp(0.5j * math.pi * k / n) * math.sqrt(2 * n)
    signs[0] *= math.sqrt(2)
    within = starts.searchsorted(k, "right") - 1 == np.arange(len(starts))[:, None]
    return starts, np.fft.irfft(within * signs, 2 * n)[:, :n].copy()


def _less(rows: Matrix, orthonormal: Matrix) -> Matrix:
    return rows - rows @ orthonormal.T @ orthonormal


def _unit(rows: Matrix) -> Matrix:
    return rows / np.sqrt(np.vecdot(rows, rows) + 1e-300)[:, None]


def _orthonormal(rows: Matrix) -> Matrix:
    rows = _unit(rows)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    return np.asarray((vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])).T @ rows)
