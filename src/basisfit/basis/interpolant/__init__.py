"""interpolant(x) and interpolant(a, b): the curve or surface through every row."""

from dataclasses import dataclass
from typing import NoReturn

from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Setting
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

INTERPOLANT_SHAPES = ("increasing", "decreasing", "monotone", "positive")


@dataclass(frozen=True)
class Interpolant(Basis):
    """Its functions depend on every row, so its system learns them as it solves."""

    shape: str | None = None

    absorbs = True
    joint = True
    interpolates = True

    def __str__(self) -> str:
        return call_text("interpolant", self.inputs, shape=self.shape)

    def count(self, survey: Survey | None) -> int:
        return 1

    def learn(self, survey: Survey, setting: Setting) -> NoReturn:
        raise BasisfitError(
            f"{self} passes through every row, so it must be the whole model, and has columns only once it is "
            "fitted. Use it alone, or use a spline."
        )

    def shapes(self) -> tuple[str, ...]:
        return () if self.shape is None else (self.shape,)
