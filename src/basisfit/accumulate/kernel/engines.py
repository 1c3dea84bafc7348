"""The engines for a design in which a kernel is a term of its own. Other terms go to their own engine."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.accumulate.engine import Engine
from basisfit.accumulate.kernel.gpu import why_no_gpu
from basisfit.accumulate.kernel.products import Products, products_for
from basisfit.accumulate.kernel.waves import Transforms
from basisfit.basis.kernel import KernelColumns
from basisfit.basis.kernel.waves import Modes
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.errors import warn
from basisfit.model.design import Design, space_coefficients

#: Each pair of other columns costs the Fourier route one more transform.
MOST_BESIDE_WAVES = 64


def kernel_engine(design: Design, rows: int, engine_for: Callable[[Design, int], Engine]) -> Engine | None:
    for index, piece in enumerate(design.pieces):
        if len(piece.margins) == 1 and isinstance(
            space := design.spaces[piece.margins[0]], KernelColumns | Modes
        ):
            others = [other for other in design.pieces if other is not piece]
            rest = engine_for(design.restricted(others), rows) if others else None
            if isinstance(space, Modes):
                return OnWaves(design, index, rest) if design.size - piece.size <= MOST_BESIDE_WAVES else None
            products = products_for(space.function, space.points, rows, device=_usable(space.device))
            return OnCentres(design, index, rest, products)
    return None


def _usable(device: str) -> str:
    if device == "cpu":
        return device
    if reason := why_no_gpu(device):
        warn(f'this fit was made with device="cuda", but {reason}. It predicts on the CPU here.')
    return "cpu" if reason else device


@record
class _Split(Dense):
    #: The kernel's piece.
    index: int
    rest: Engine | None

    @cached_property
    def space(self) -> Any:
        return self.design.spaces[self.design.pieces[self.index].margins[0]]

    @property
    def span(self) -> slice:
        return self.design.spans[self.index]

    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        own = space_coefficients(self.design, self.index, theta)[1:]
        others = self.rest.curve(np.delete(theta, self.span)) if self.rest else lambda batch: 0.0
        return lambda batch: self._own_curve(batch, own) + others(batch) if batch.size else np.empty(0)

    def project(self, batch: Batch, values: Vector) -> Vector:
        if not batch.size:
            return np.zeros(self.design.size)
        (free,), own = self.design.pieces[self.index].free, np.append(0, self._own_project(batch, values))
        others = self.rest.project(batch, values) if self.rest else np.empty(0)
        return np.insert(others, self.span.start, own[free] if isinstance(free, slice) else own @ free)

    @abstractmethod
    def _own_curve(self, batch: Batch, theta: Vector) -> Vector:
        """`curve` for the space's functions after the constant."""

    @abstractmethod
    def _own_project(self, batch: Batch, values: Vector) -> Vector:
        """`project` for the same."""


@record
class OnCentres(_Split):
    products: Products

    def _own_curve(self, batch: Batch, theta: Vector) -> Vector:
        return self.products.times(self.space.function.points(batch.take(self.space.inputs)), theta)

    def _own_project(self, batch: Batch, values: Vector) -> Vector:
        return self.products.transposed(self.space.function.points(batch.take(self.space.inputs)), values)


@record
class OnWaves(_Split):
    """Its sums are the spectra of the weights and of the other weighted columns, then those columns' AᵀWA."""

    method = "non-uniform FFTs"

    @cached_property
    def transforms(self) -> Transforms:
        return Transforms(self.space)

    def _own_curve(self, batch: Batch, theta: Vector) -> Vector:
        return self.transforms.curve(batch, theta)

    def _own_project(self, batch: Batch, values: Vector) -> Vector:
        return self.transforms.projections(self.transforms.spectra(batch, values[None]))[0]

    @cached_property
    def _beside(self) -> Design:
        """The other columns, led by a constant even where the model has none."""
        return self.design.with_intercept().restricted(
            [
                piece
                for piece in self.design.with_intercept().pieces
                if piece is not self.design.pieces[self.index]
            ]
        )

    def sums(self, batch: Batch, centre: float) -> Matrix:
        count = self._beside.size + 1
        if not batch.size:
            return np.zeros(count * (math.prod(self.transforms.shape(2)) + count), complex)
        others = np.empty((count, batch.size))
        self._beside.evaluate(batch, others[:-1])
        np.subtract(batch.y, centre, out=others[-1])
        weighted = others if batch.weights is None else others * batch.weights
        return np.append(self.transforms.spectra(batch, weighted, reach=2), weighted @ others.T)

    def gram(self, sums: Matrix) -> Matrix:
        count, skipped, span = self._beside.size + 1, int(not self.design.has_intercept), self.span
        spectra, among = sums[: -(count**2)].reshape(count, -1), sums[-(count**2) :].reshape(count, count)
        gram = np.empty((self.design.size + 1,) * 2)
        others = np.delete(np.arange(len(gram)), span)
        self.transforms.gram(spectra[0], gram[span, span])
        across = self.transforms.projections(spectra[skipped:], reach=2)
        gram[others, span], gram[span, others] = across, across.T
        gram[np.ix_(others, others)] = among[skipped:, skipped:].real
        return gram
