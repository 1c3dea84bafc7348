"""A family's likelihood averaged over what the rows leave unknown of their random effects.

Scoring at the effects' best values alone is penalised quasi-likelihood, which is biased where levels have few rows.
Here each effect has a mean and a variance. Averaging over normal distributions with those is the Gaussian variational
approximation (Ormerod and Wand 2012), which will do for a narrow blur. The widest term's effects take their shape from
their levels' likelihood, as in expectation propagation (Minka 2001). With one random term that is their exact
posterior, and REML on the working rows settles where the likelihood with the effects integrated out does.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.noise.families import Family
from basisfit.solve.tilting import tilted

#: How many nodes of Gauss and Hermite's rule an average has, up to each standard deviation: if it is normal, and
#: if it has a shape. The narrowest need none.
NORMAL_NODES = {0.0: 1, 0.15: 2, 0.7: 3, 1.2: 5, math.inf: 7}
SHAPED_NODES = {0.6: 0, 1.0: 7, 1.6: 11, math.inf: 17}
#: No term blurs a row by more than this, which keeps a variance finite where each level is all 0 or all 1.
WIDEST = 4.0
#: A term counts as the widest until another is this many times as wide.
RIVAL = 1.3
MOST_FACTOR = 20.0


class Shape(NamedTuple):
    """For each level: the share of its probability at each node, and a factor for its rows' weights."""

    shares: Matrix
    factors: Vector


@record
class Blur:
    #: For each random term: its columns, and its coefficients' variances were the fixed terms known.
    engines: tuple[Engine, ...]
    variances: tuple[Vector, ...]
    #: Of those terms together.
    edf: float
    dispersion: float
    #: The root mean square by which the rows' deviations changed when it was last revised.
    move: float = 0.0
    #: It is to be left as it is.
    frozen: bool = False
    #: The term that blurs most has a `shape` on so many nodes, if any. The rest of the blur is normal.
    widest: int = 0
    shaped_nodes: int = 0
    normal_nodes: int = 1
    shape: Shape | None = None

    @property
    def levels(self) -> int:
        return len(self.variances[self.widest])

    def parts(self, batch: Batch) -> Matrix:
        """Each term's standard deviation on each row, with the sign of any slope."""
        return np.array([curve(batch) for curve in self._deviations]).clip(-WIDEST, WIDEST)

    def beyond(self, earlier: "Blur", share: float) -> "Blur":
        """This many times as far from an earlier one."""
        variances = (
            later * np.exp((np.log((later + 1e-290) / (before + 1e-290)) * (share - 1)).clip(-1, 1))
            for later, before in zip(self.variances, earlier.variances, strict=True)
        )
        return replace(self, variances=tuple(variances))

    def freezing(self) -> "Blur":
        """Under this the deviance is one function of the curve, whose least value scoring cannot miss."""
        shape = self.shape and self.shape._replace(factors=np.maximum(self.shape.factors, 1))
        return replace(self, frozen=True, move=0.0, shape=shape)

    def at_nodes(self, batch: Batch, eta: Vector) -> Iterator[tuple[Vector, Any]]:
        """The rows' η at each node, with its share of their probability."""
        own, offsets = self._split(batch)
        if self.shape is None:
            yield from ((eta + offset, share) for offset, share in offsets)
            return
        levels = self._levels_of(batch)
        for node, shares in zip(_rule(self.shaped_nodes)[0], self.shape.shares, strict=True):
            centre, shares = eta + node * own, shares[levels]
            yield from ((centre + offset, shares * share) for offset, share in offsets)

    def working(self, family: Family, batch: Batch, eta: Vector) -> tuple[Vector, Vector]:
        """As `Family.working`, from the mean score and the mean weight."""
        score, weight = np.zeros((2, batch.size))
        for each, share in self.at_nodes(batch, eta):
            residuals, weights = family.working(batch.y, each)
            weight += (weights := weights * share)
            score += residuals * weights
        return score / weight, weight

    def factors(self, batch: Batch) -> Vector | float:
        """What turns the rows' mean weights into their shares of their levels' precision."""
        return 1.0 if self.shape is None else self.shape.factors[self._levels_of(batch)]

    def level_sums(self, family: Family, batch: Batch, eta: Vector) -> Matrix:
        """(3 × nodes × levels): at the widest term's nodes, the log likelihood, its slope and its expected bend."""
        levels, (own, offsets) = self._levels_of(batch), self._split(batch)
        units = np.array([np.full(batch.size, -0.5), own, own**2]) * (batch.full_weights / self.dispersion)
        sums = np.empty((3, self.shaped_nodes, self.levels))
        for k, node in enumerate(_rule(self.shaped_nodes)[0]):
            means = np.zeros((3, batch.size))
            for offset, share in offsets:
                residuals, weights = family.working(batch.y, each := eta + node * own + offset)
                means += share * np.array([family.deviances_at(batch.y, each), residuals * weights, weights])
            sums[:, k] = [np.bincount(levels, each, self.levels) for each in means * units]
        return sums

    def shaped(self, level_sums: Matrix) -> "Blur":
        """The precision that its rows give a level is how fast their score falls across its nodes."""
        (nodes, normal), (logs, slopes, bends) = _rule(self.shaped_nodes), level_sums
        shares = tilted(nodes, normal, logs)
        fall = -nodes @ (shares * (slopes - slopes[len(nodes) // 2]))
        factors = (fall + 1e-12) / (np.sum(shares * bends, axis=0) + 1e-12)
        return replace(self, shape=Shape(shares, factors.clip(1 / MOST_FACTOR, MOST_FACTOR)))

    def _split(self, batch: Batch) -> tuple[Vector, list[tuple[Vector, float]]]:
        """The widest term's deviations, and what each node of the normal rest adds to η, with its share."""
        parts = self.parts(batch)
        rest = self._normal_deviations(parts)
        return parts[self.widest], [
            (node * rest, share) for node, share in np.transpose(_rule(self.normal_nodes))
        ]

    def _normal_deviations(self, parts: Matrix) -> Vector:
        return np.linalg.norm(np.delete(parts, self.widest, 0) if self.shaped_nodes else parts, axis=0)

    def _levels_of(self, batch: Batch) -> Indices:
        """A row has one column of the term that is not 0. With none, it is not blurred by it and any will do."""
        own, numbered = (curve(batch) for curve in self._numbering)
        return np.divide(numbered, own, out=np.zeros(batch.size), where=own != 0).round().astype(np.intp)

    @cached_property
    def _deviations(self) -> list[RowValues]:
        return [
            engine.curve(np.sqrt(each)) for engine, each in zip(self.engines, self.variances, strict=True)
        ]

    @cached_property
    def _numbering(self) -> list[RowValues]:
        engine = self.engines[self.widest]
        return [engine.curve(np.ones(self.levels)), engine.curve(np.arange(self.levels, dtype=float))]

    def sized(self, sample: Batch, last: "Blur | None") -> "Blur":
        """With the nodes that these rows need."""
        parts = self.parts(sample)
        sizes, change = np.linalg.norm(parts, axis=1), parts - (0.0 if last is None else last.parts(sample))
        if last is not None and last.shaped_nodes:
            sizes[last.widest] *= RIVAL
        widest, move = int(sizes.argmax()), float(np.linalg.norm(change)) / math.sqrt(sample.size)
        blur = replace(self, widest=widest, move=move, shaped_nodes=_count(SHAPED_NODES, parts[widest]))
        return replace(blur, normal_nodes=_count(NORMAL_NODES, blur._normal_deviations(parts)))


def blur_of(solved: Solved, sample: Batch, n: int, last: Blur | None) -> Blur | None:
    """None without random terms. `solved` is of working rows that had the `last` blur. It has no shape yet."""
    learned = solved.learned
    if not learned.random_penalties or not isinstance(solved, Direct) or solved.smoothing is None:
        return None
    engines, found, edfs, all_squares = [], [], [], solved.column_squares()
    for place, term in enumerate(learned.penalties[index].term for index in learned.random_penalties):
        span = learned.design.span_of(term)
        squares = all_squares[span]
        variances = 1 / (squares + solved.shrink[span] + 1e-290)
        # That is each level's alone. Terms overlap, so the rows' leverages are made to sum to the term's edf.
        edfs.append(max(float(solved.solution.edf[span].sum()), 0.0))
        variances *= edfs[-1] / (squares @ variances + 1e-290)
        variances *= solved.smoothing.variance
        # More blur gives a level more weight, and so less blur. Newton's share of the step keeps that from swinging.
        before = 0.0 if last is None else last.variances[place]
        swing = np.maximum(variances, before) * np.maximum(solved.solution.edf[span], 0) / 2
        found.append(before + (variances - before) / (1 + swing))
        engines.append(engine_for(learned.design.of_term(term), n))
    blur = Blur(tuple(engines), tuple(found), sum(edfs), solved.smoothing.variance)
    return blur.sized(sample, last)


def _count(nodes: dict[float, int], deviations: Vector) -> int:
    most = np.abs(deviations).max()
    return next(count for limit, count in nodes.items() if not most > limit)


@cache
def _rule(count: int) -> tuple[Vector, Vector]:
    """The nodes and their shares."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()
