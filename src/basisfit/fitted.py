"""The fit that users hold. Each method hands over to the module that does the work, imported on first use."""

from typing import Any

from basisfit.core.arrays import Vector
from basisfit.result import prediction
from basisfit.result.estimate import Estimate


class Fit(Estimate):
    """A fitted model. It is immutable, and holds no reference to the data.

    `new` is any table, matched by column name, or an array whose columns are as in the array that was
    fitted, or else as they first appear in the model. Results are NaN where an input is missing.
    """

    def predict(self, new: Any) -> Vector:
        """The curve at each row, on the scale of the formula's left side."""
        return prediction.predict(self, new)

    def residuals(self, data: Any, y: Any = None) -> Vector:
        """The response less the curve. Give `y` if the data are an array."""
        return prediction.residuals(self, data, y)

    def interval(
        self, new: Any, kind: str = "mean", level: float = 0.95, *, weights: Any = None, sigma: Any = None
    ) -> tuple[Vector, Vector]:
        """(lower, upper) for the curve ("mean"), or for a new "observation" with these weights or sigma."""
        return prediction.interval(self, new, kind, level, weights, sigma)

    def effect(self, term: int | str, new: Any) -> Vector:
        """One term's contribution, centred on the fitted rows. `term` is its name or position in `terms`."""
        return prediction.effect(self, term, new)

    def summary(self) -> str:
        """The equation, the coefficients and the quality of the fit, as text."""
        from basisfit.present.summary import summary

        return summary(self)

    def equation(self) -> str:
        """The fitted curve in one line, in a form and to a precision that reproduce it."""
        from basisfit.present.equation import equation

        return equation(self)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Fit {self.formula[:200]}: {self.n:,} rows, R² {self.r2:.6g}>"
