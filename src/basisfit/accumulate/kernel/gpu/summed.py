"""A kernel with factors or detail on the GPU, as a sum of kernels that its loops know."""

import math
from typing import Any

import numpy as np

from basisfit.accumulate.kernel.gpu.card import DeviceArray
from basisfit.accumulate.kernel.gpu.products import OnGpu
from basisfit.basis.kernel.function import KernelFunction
from basisfit.core.arrays import Matrix
from basisfit.core.cached import cached_property
from basisfit.core.record import record


@record
class Summed(OnGpu):
    """Each summand has points of its own, in which each level of a factor is a corner of a simplex."""

    def placed(self, points: Matrix) -> Any:
        return [part.placed(self._cornered(points) * to) for _, part, to in self._parts]

    def device_times(self, points: Any, theta: DeviceArray) -> DeviceArray:
        return sum(
            v * part.device_times(own, theta) for (v, part, _), own in zip(self._parts, points, strict=True)
        )

    def device_transposed(self, points: Any, values: DeviceArray) -> DeviceArray:
        pairs = zip(self._parts, points, strict=True)
        return sum(v * part.device_transposed(own, values) for (v, part, _), own in pairs)

    def device_matrix(self, points: Any) -> DeviceArray:
        return sum(v * part.device_matrix(own) for (v, part, _), own in zip(self._parts, points, strict=True))

    @cached_property
    def _parts(self) -> list[tuple[float, OnGpu, Matrix]]:
        """The variance of each summand, its products, and what takes cornered points to its own."""
        function, centres, parts = self.function, self._cornered(self.centres), []
        counts = [1] * function.first_factor + [len(factor.levels) for factor in function.factors]
        for variance, summand, to in function.summands():
            plain = KernelFunction(summand.kind, np.zeros(sum(counts)), np.ones(sum(counts)))
            products = OnGpu(plain, centres * to.repeat(counts), self.real, card=self.card)
            parts.append((variance, products, to.repeat(counts)))
        return parts

    def _cornered(self, points: Matrix) -> Matrix:
        function = self.function
        columns = [points[:, : function.first_factor]]
        for k, factor in enumerate(function.factors, function.first_factor):
            codes = np.rint(points[:, k, None] * function.width[k] + function.origin[k])
            columns.append((codes == np.arange(len(factor.levels))) / (math.sqrt(2) * function.width[k]))
        return np.hstack(columns)

    def _task_rows(self) -> int:
        return self._parts[0][1]._task_rows()
