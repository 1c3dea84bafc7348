"""With the other curves held, the model is linear in those of one input. A sweep solves for each input in turn."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.solve.lowrank import loops, prior
from basisfit.solve.lowrank.problem import Problem

#: A sweep has gained nothing if the score fell by less than the first, or by the second for each row.
LEAST_GAIN, LEAST_GAIN_PER_ROW = 0.1, 1e-4
#: Gains are averaged over this many sweeps.
WINDOW = 4
#: In −2 log evidence.
AMPLITUDE_COST = 3.0
FIRST_STRIDE, LONGEST_STRIDE = 0.5, 8.0
#: A curve with fewer degrees of freedom than this is as good as constant, and most sweeps pass it by.
IDLE_EDF, FULL_SWEEPS = 0.05, 4


@record
class Products:
    """Σᵣ amplitudeᵣ Πⱼ curveᵣⱼ."""

    #: (rank × inputs × modes), padded with 0. Each curve has length 1.
    curves: Matrix
    amplitudes: Vector
    #: The prior variance of each mode after the constant, and the variance of the noise.
    variances: Matrix
    noise: float
    #: (rank × inputs): each curve's effective degrees of freedom.
    edf: Matrix
    #: −2 log evidence.
    score: float = math.inf
    #: What the choices of smoothness and rank add to the squared error of the fitted values, in noise variances.
    doubt: float = 0.0

    @property
    def rank(self) -> int:
        return len(self.amplitudes)

    @property
    def spreads(self) -> Vector:
        """Roughly the standard deviation of each product."""
        return np.sqrt(np.maximum(1 - self.curves[:, :, 0].prod(axis=1) ** 2, 0))

    @property
    def varying(self) -> Vector:
        """Which products are more than a constant."""
        return self.edf.sum(axis=1) > 0.5

    @property
    def signed(self) -> Matrix:
        """The curves, each turned so that its mean is not negative."""
        return self.curves * np.where(self.curves[:, :, :1] < 0, -1, 1)

    def only(self, kept: Vector) -> "Products":
        curves, amplitudes, variances, edf = (
            each[kept] for each in (self.curves, self.amplitudes, self.variances, self.edf)
        )
        return Products(curves, amplitudes, variances, self.noise, edf, self.score, self.doubt)

    def beside(self, other: "Products") -> "Products":
        curves, amplitudes, variances, edf = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("curves", "amplitudes", "variances", "edf")
        )
        return Products(curves, amplitudes, variances, self.noise, edf)


def no_products(problem: Problem) -> Products:
    shape, rss = (0, *problem.shape), float(problem.weights @ problem.y**2)
    empty = np.empty(shape)
    return Products(
        empty, np.empty(0), empty[..., 1:], problem.variance(rss, 0), empty[..., 0], problem.misfit(rss)
    )


def normalised(curves: Matrix) -> Matrix:
    return curves / np.linalg.norm(curves, axis=2, keepdims=True)


class _Says(NamedTuple):
    """What the rows say of each mode, with the others of its input left free, times the noise variance."""

    precisions: Matrix
    pulls: Matrix
    #: For each input, what its log determinant has beyond that of modes that are uncorrelated.
    overlaps: Vector


class _Trial(NamedTuple):
    objective: float
    curves: Matrix
    amplitudes: Vector
    #: (rank × rows), with their amplitudes.
    products: Matrix
    rss: float


class Alternation:
    """Sweeps from a start. Each is followed by a stride onward in its direction, which is kept if it gains."""

    def __init__(self, problem: Problem, start: Products) -> None:
        self.problem, self.state = problem, replace(start, score=math.inf)
        self.scores: list[float] = []
        self._stride, self._previous, self._sweeps = FIRST_STRIDE, start.curves, 0
        self._products = problem.products(start.curves) * start.amplitudes[:, None]
        shape = start.variances.shape
        self._says = _Says(np.zeros(shape), np.zeros(shape), np.zeros(shape[1]))

    @property
    def gain(self) -> float:
        """Of each recent sweep."""
        recent = self.scores[-WINDOW - 1 :]
        return (recent[0] - recent[-1]) / WINDOW if len(recent) > WINDOW else math.inf

    def settle(self, most: int, to_beat: float = math.inf, patience: float = 1.0) -> Products:
        """Until the sweeps gain nothing, or too little to reach that score in `most` of them."""
        least = max(LEAST_GAIN, LEAST_GAIN_PER_ROW * self.problem.n) / patience
        for left in range(most, 0, -1):
            if self.gain < least or self.state.score - left * self.gain / 3 > to_beat:
                break
            self.sweep()
        return self.state

    def swept(self, count: int, adapting: int) -> "Alternation":
        """After so many sweeps, of which the last few adapt the prior."""
        for left in range(count, 0, -1):
            self.sweep(adapt=left <= adapting)
        return self

    def sweep(self, adapt: bool = True) -> None:
        """Unless it is to `adapt`, the prior stays as it is, and the state gets no score."""
        problem, before = self.problem, self.state
        curves, y = before.curves.copy(), problem.y + problem.explained(self._products.sum(axis=0))
        every = not adapt or not self.scores or not self._sweeps % FULL_SWEEPS
        inputs, variances = problem.inputs, np.ascontiguousarray(before.variances)
        positions = np.flatnonzero(((before.edf.max(axis=0) > IDLE_EDF) | every) & (inputs.sizes > 1))
        loops.sweep(
            inputs,
            positions,
            y,
            problem.weights,
            float(before.noise),
            variances,
            curves,
            self._products,
            self._says,
        )
        self._sweeps += 1
        lengths = np.linalg.norm(curves, axis=2).clip(1e-100)
        amplitudes = before.amplitudes * lengths.prod(axis=1)
        best = self._strode(replace(before, curves=curves / lengths[:, :, None], amplitudes=amplitudes))
        noise = problem.variance(best.rss, before.edf.sum() + before.rank)
        self.state = replace(
            before, curves=best.curves, amplitudes=best.amplitudes, noise=noise, score=math.inf
        )
        self._products = best.products
        if adapt:
            self._adapt(before, best.rss)

    def _adapt(self, before: Products, rss: float) -> None:
        """Choose the prior, and score the state."""
        state, (precisions, pulls, overlaps) = self.state, self._says
        values = pulls / (precisions + before.noise / before.variances)
        found = prior.chosen(
            precisions / state.noise, pulls / state.noise, values, self.problem.inputs.ordered
        )
        variances = found.variances
        if (
            len(self.scores) > 1
        ):  # Two curves that could stand in for each other must not both give way at once.
            variances = np.maximum(variances, np.sqrt(variances * before.variances))
        occam = max(found.occam + overlaps.sum(), 0) + AMPLITUDE_COST * state.rank
        score = self.problem.misfit(rss) + occam
        self.scores.append(score)
        ratios = np.abs(before.amplitudes / state.amplitudes).clip(0.1, 10)[:, None, None]
        precisions /= ratios**2  # All these are relative to the amplitudes.
        pulls /= ratios
        self.state = replace(
            state, variances=variances * ratios**2, edf=found.edf, doubt=found.doubt, score=score
        )

    def _strode(self, swept: Products) -> _Trial:
        """The curves after a stride, or without."""
        curves, previous, self._previous = swept.curves, self._previous, swept.curves
        plain = self._judged(swept, curves, self._products / swept.amplitudes[:, None])
        curves = normalised(curves + self._stride * (curves - previous))
        onward = self._judged(swept, curves, self.problem.products(curves))
        if onward.objective < plain.objective:
            self._stride = min(1.5 * self._stride, LONGEST_STRIDE)
            return onward
        self._stride = max(self._stride / 2, FIRST_STRIDE / 2)
        return plain

    def _judged(self, swept: Products, curves: Matrix, products: Matrix) -> _Trial:
        """A larger amplitude with flatter curves can be the same function, so the penalty grows with it."""
        roughness = np.sum(curves[:, :, 1:] ** 2 / swept.variances, axis=(1, 2))
        penalties = swept.noise * roughness / swept.amplitudes**2
        amplitudes, least = self.problem.amplitudes(products, penalties), np.abs(swept.amplitudes) / 10
        amplitudes = np.copysign(np.maximum(np.abs(amplitudes), np.maximum(least, 1e-140)), amplitudes)
        products *= amplitudes[:, None]
        rss = float(self.problem.squares(products.sum(axis=0)).sum())
        return _Trial(rss + float(penalties @ amplitudes**2), curves, amplitudes, products, rss)
