"""poly(x, powers=[2, 4]): chosen powers of x itself, which no shift of x preserves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.basis import recurrences
from basisfit.basis.options import call_text
from basisfit.basis.polynomial import Poly, Polynomials
from basisfit.basis.protocol import Basis, Setting, Space
from basisfit.data.survey import Survey


@dataclass(frozen=True)
class Powers(Basis):
    """xᵖ for each p in `powers`."""

    powers: tuple[int, ...]

    def __str__(self) -> str:
        return call_text("poly", self.inputs, powers=self.powers)

    def count(self, survey: Survey | None) -> int:
        return len(self.powers)

    def learn(self, survey: Survey, setting: Setting) -> Space:
        key, degree = self.inputs[0].text, max(self.powers)
        if self.powers == tuple(range(1, degree + 1)):
            return Poly(self.inputs, degree).learn(survey, setting)
        axis = recurrences.powers(survey.ranges[key], degree)
        return Polynomials((key,), (axis,), np.array([0, *self.powers])[:, None], shifted=False)

    def can_take_care(self) -> bool:
        return len(self.powers) > 1

    def details(self) -> Mapping[str, Any]:
        return {"degree": max(self.powers)}
