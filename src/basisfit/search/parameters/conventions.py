"""Choosing among values that give the same curve, as a person would write them."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from basisfit.basis.parametric import Parametric
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.search.parameters.projection import Projection
from basisfit.solve.marquardt import Local

MOST_PAIRED, MOST_SWAPS = 8, 45


def ordered(problem: Projection, found: Local, bases: Sequence[Parametric]) -> Local:
    """With the components of named terms in their order, unless a bound ties one of them to its number."""
    values = np.hstack(
        [basis.ordered(found.values[:, p]) for basis, p in zip(bases, problem.places, strict=True)]
    )
    if np.array_equal(values, found.values) or not np.array_equal(values, values.clip(*problem.limits)):
        return found
    other = problem.local(values)
    return other if other.rss <= found.rss * (1 + 1e-6) + 1e4 * problem.floor else found


def conventional(problem: Projection, found: Local, given: Vector) -> Local:
    """Widths and frequencies positive, then amplitudes, and phases within ±π. The signs of `given` starts are kept."""
    pairs = [(a, b) for a, b in combinations(problem.components, 2) if len(a) == len(b)][:MOST_SWAPS]
    for _ in range(2 * len(given)):
        trials = _variants(found.values[0], pairs)
        trials = trials[((trials >= problem.limits[0]) & (trials <= problem.limits[1])).all(axis=1)]
        same = trials[problem.rss(trials) <= found.rss * (1 + 1e-9) + 1e4 * problem.floor]
        if len(same) < 2:
            break
        # A phase is known by the fact that half a turn changes nothing.
        turned = np.abs(np.abs(same - found.values) - math.pi) < 1e-9
        phases, rivals = turned.any(axis=0), problem.local(same)
        wanted = np.where(given < 0, -1.0, 1.0)
        flaws = 4 * np.where(phases, np.abs(same) > math.pi, same * wanted < 0).sum(axis=1) + (
            rivals.theta < 0
        ).sum(axis=1)
        # Like components go in the order of their starts, or else of their first parameter.
        for a, b in pairs:
            distances = [
                np.nansum(np.abs(same[:, a] - given[own]), axis=1)
                + np.nansum(np.abs(same[:, b] - given[other]), axis=1)
                for own, other in ((a, b), (b, a))
            ]
            flaws += 2 * np.where(
                distances[0] == distances[1], same[:, a[0]] > same[:, b[0]], distances[0] > distances[1]
            )
        if (best := int(flaws.argmin())) == 0:
            break
        found = rivals.take(slice(best, best + 1))
    return found


def _variants(values: Vector, swaps: list[tuple[Indices, Indices]]) -> Matrix:
    """The values first. Then with one or two signs changed, each wrapped or turned, and components swapped."""
    count, single = len(values), np.eye(len(values), dtype=bool)
    pairs = [a | b for a, b in combinations(single, 2)] if count <= MOST_PAIRED else []
    wrapped = values - math.tau * np.rint(values / math.tau)
    turned = values - np.copysign(math.pi, values)
    swapped = np.tile(values, (len(swaps), 1))
    for row, (a, b) in zip(swapped, swaps, strict=True):
        row[a], row[b] = values[b], values[a]
    flipped = np.where([*single, *pairs], -values, values)
    return np.vstack(
        [
            values,
            flipped,
            swapped,
            np.where(single, wrapped, values)[wrapped != values],
            np.where(single, turned, values),
        ]
    )
